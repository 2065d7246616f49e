/** Gives one text to `check` and to a real import, and says whether each takes it. */
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { checkSource } from "../../../../operations/commands/check.ts";
import type { Finding } from "../../../../policies/index.ts";
import { scratchDir, type sharedBroker } from "../../../support/servers.ts";

type Broker = Pick<Awaited<ReturnType<typeof sharedBroker>>, "managementUrls">;

/** A value that goes into the file as it is written here, which `JSON.stringify` cannot do for 5000.0. */
export const raw = (text: string) => `<<${text}>>`;
export const textOf = (document: object) => JSON.stringify(document).replace(/"<<(.*?)>>"/g, "$1");

export async function imports(broker: Broker, text: string) {
  const { origin, username, password } = new URL(broker.managementUrls[0]!);
  const response = await fetch(`${origin}/api/definitions`, {
    method: "POST",
    headers: { "content-type": "application/json", authorization: `Basic ${btoa(`${username}:${password}`)}` },
    body: text,
  });
  await response.text();
  return response.ok;
}

/** Undefined when `check` cannot read the file. */
export async function findingsOf(text: string) {
  const path = join(scratchDir("definitions"), "definitions.json");
  writeFileSync(path, text);
  return checkSource(path, { format: "json", plugin: "none" }).then(
    ({ report }) => JSON.parse(report).findings as Finding[],
    (error) => {
      if (error.exitCode !== 2) throw error;
      return undefined;
    },
  );
}

/** Other errors are about messages that get lost, in a file that the broker takes. */
export const predictsRefusal = (findings: Finding[] | undefined) =>
  !findings || findings.some(({ severity, message }) => severity === "error" && /refuses (the|it)\b/.test(message));
