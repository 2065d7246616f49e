import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { register as registerCommonJs } from "tsx/cjs/api";
import { register } from "tsx/esm/api";
import type { Subject } from "../../policies/finding.ts";
import { topologyInput } from "../../policies/input.ts";
import type { BrokerObjects } from "../../topology/broker-objects.ts";
import type { Topology } from "../../topology/schema.ts";
import { refuseRascal } from "./other-formats.ts";
import type { Source } from "./source.ts";
import { readText } from "./text.ts";

/** Runs a user's TypeScript or JavaScript module, and gives its default export. */
export async function importDefault(path: string): Promise<unknown> {
  register();
  registerCommonJs();
  const { default: exported } = (await import(pathToFileURL(resolve(path)).href)) as {
    default?: { default?: unknown };
  };
  // In a CommonJS project, the module's exports arrive as the default.
  return exported?.default ?? exported;
}

export async function readTopologyModule(path: string, version?: string): Promise<Source> {
  const text = await readText(path);
  const topologies = [await importDefault(path)].flat();
  refuseRascal(topologies[0]);
  if (!topologies.every(isTopology)) {
    throw new Error("Its default export is not a topology. Write `export default defineTopology({ ... })`.");
  }
  const inputs = topologies.map((topology) => topologyInput(topology, { version }));
  const all = <Section extends keyof BrokerObjects>(section: Section): BrokerObjects[Section] =>
    inputs.flatMap(({ objects }): object[] => objects[section] ?? []) as BrokerObjects[Section];
  const objects = {
    vhosts: all("vhosts"),
    exchanges: all("exchanges"),
    queues: all("queues"),
    bindings: all("bindings"),
    policies: all("policies"),
    permissions: all("permissions"),
  };
  const rates = inputs.flatMap((input) => input.rates ?? []);
  const ordered = inputs.flatMap((input) => input.ordered ?? []);
  return { topologies, file: path, input: { objects, rates, ordered, declaring: true }, lines: () => lineFinder(text) };
}

/** `defineTopology` fills in every section. */
function isTopology(value: unknown): value is Topology {
  return (
    typeof value === "object" &&
    value !== null &&
    ["vhost", "exchanges", "queues", "policies", "apps"].every((key) => key in value)
  );
}

/** A topology is a program, so this goes by the look of it: the first line that opens an object under that name. */
function lineFinder(text: string): (subject: Subject) => number | undefined {
  const lines = new Map<string, number>();
  text.split("\n").forEach((line, i) => {
    const name = /^\s*(["']?)(.+?)\1: *\{/.exec(line)?.[2];
    if (name !== undefined && !lines.has(name)) lines.set(name, i + 1);
  });
  // A binding is written at its destination, and a companion's name starts with its owner's.
  return ({ name }) => {
    const own = name.replace(/^.* -> /, "");
    return lines.get(own) ?? lines.get(own.replace(/\.(retry|parked|routed|(delay|dedupe)\..*)$/, ""));
  };
}
