import type { ConnectionOptions } from "node:tls";

export type Environment = Record<string, string | undefined>;

export type Tls = Pick<ConnectionOptions, "ca" | "cert" | "key" | "passphrase">;

/** The items of a comma-separated variable. */
export function list(text: string | undefined): string[] {
  return (text ?? "")
    .split(",")
    .map((item) => item.trim())
    .filter(Boolean);
}

export function flag(env: Environment, name: string): boolean {
  const value = env[name]?.trim().toLowerCase() ?? "";
  if (["", "0", "false"].includes(value)) return false;
  if (["1", "true"].includes(value)) return true;
  throw new Error(`${name} must be true or false, but is "${env[name]}"`);
}
