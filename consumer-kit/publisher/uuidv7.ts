/** Node draws these random values from cached entropy. The `uuid` package asks anew for each id, which slows a publish. */
import { randomInt, randomUUID } from "node:crypto";

let lastMs = 0;
let counter = 0;

/** Sorts after every earlier id of this process, also when the clock steps back: a 12-bit counter follows the time. */
export function uuidv7(): string {
  const now = Date.now();
  if (now > lastMs || ++counter > 0xfff) {
    lastMs = Math.max(now, lastMs + 1);
    counter = randomInt(0x800);
  }
  const time = lastMs.toString(16).padStart(12, "0");
  return `${time.slice(0, 8)}-${time.slice(8)}-${(0x7000 + counter).toString(16)}${randomUUID().slice(18)}`;
}
