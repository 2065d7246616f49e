import { readFileSync, renameSync, writeFileSync } from "node:fs";
import { parse, parseDocument } from "yaml";
import { z } from "zod";
import { credentialSettings, type Rotation, rotationOf } from "../../infra/base/credentials.ts";
import { parseOrExplain } from "../../topology/problems.ts";

const KEY = "oncemq:rotations";
const schema = z.object({ rotations: credentialSettings.rotations });

/** An app's entry in a stack's settings file. */
export function readRotation(file: string, app: string): Rotation {
  const settings = parse(readFileSync(file, "utf8")) as { config?: Record<string, unknown> } | null;
  return rotationOf(parseOrExplain(schema, { rotations: settings?.config?.[KEY] }, "stack settings").rotations, app);
}

/** Keeps the rest of the file, with its comments. An interruption leaves the old file or the new one. */
export function writeRotation(file: string, app: string, { generation, keepPrevious }: Rotation): void {
  const settings = parseDocument(readFileSync(file, "utf8"));
  // "config:" with nothing under it is a null, in which nothing can be set.
  if (!settings.get("config")) settings.set("config", settings.createNode({}));
  settings.setIn(["config", KEY, app], { generation, ...(keepPrevious && { keepPrevious }) });
  writeFileSync(`${file}.new`, settings.toString({ lineWidth: 0 }));
  renameSync(`${file}.new`, file);
}
