import { hash } from "node:crypto";

/** A number in [0, 1) that depends on the seed and the labels alone, and so not on the order in which things happen. */
export function draw(seed: number, ...labels: (string | number)[]): number {
  return parseInt(hash("sha256", [seed, ...labels].join()).slice(0, 12), 16) / 2 ** 48;
}
