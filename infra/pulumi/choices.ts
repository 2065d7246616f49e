import { existsSync } from "node:fs";
import { mkdir, readFile, rename, writeFile } from "node:fs/promises";
import { join } from "node:path";

/** Names the folder in which a local `up` keeps its random choices until they are in the state. */
export const CHOICES_VARIABLE = "ONCEMQ_CHOICES";
/** Set for a first `up` that writes the state only at its end. */
export const NO_STATE_VARIABLE = "ONCEMQ_NO_STATE";

/**
 * Gives `choose` what a killed `up` chose before, and records its new result. The servers that the killed run
 * started use those passwords and ports, even if it never wrote the state.
 */
export async function rememberChoice<Value>(
  name: string,
  choose: (earlier: Value | undefined) => Value | Promise<Value>,
): Promise<Value> {
  const dir = process.env[CHOICES_VARIABLE];
  if (!dir) return choose(undefined);
  const file = join(dir, `${name}.json`);
  const value = await choose(existsSync(file) ? (JSON.parse(await readFile(file, "utf8")) as Value) : undefined);
  await mkdir(dir, { recursive: true, mode: 0o700 });
  await writeFile(`${file}.new`, JSON.stringify(value), { mode: 0o600 });
  await rename(`${file}.new`, file);
  return value;
}
