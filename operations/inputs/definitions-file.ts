import { isDeepStrictEqual } from "node:util";
import { scoped } from "../../policies/collections.ts";
import { bindingSubject, label, type Subject, subjectKey } from "../../policies/finding.ts";
import { importDiffers } from "../../policies/rules/import.ts";
import type { BrokerObjects } from "../../topology/broker-objects.ts";
import { type Definitions, DefinitionsError, hasSections, readDefinitions } from "../../topology/definitions.ts";
import { asImported } from "./broker-import.ts";
import { definitionsSource } from "./definitions-source.ts";
import { InputError } from "./input-error.ts";
import { parseJson } from "./json.ts";
import { refuseHelmTemplate, refuseRascal, refuseTerraform } from "./other-formats.ts";
import { isFields, jsonPart, type Part, type PlacedProblem } from "./part.ts";
import type { Source, SourceOptions } from "./source.ts";
import { readText } from "./text.ts";

/** A part once it is read. `objects` are those that the broker would end up with. */
interface Reading {
  part: Part;
  definitions: Definitions;
  objects: BrokerObjects;
  problems: PlacedProblem[];
}

/** Reads definitions as JSON or YAML, by themselves or among Kubernetes manifests or Helm values. */
export async function readDefinitionsFile(path: string, name: string, options: SourceOptions): Promise<Source> {
  const text = await readText(path);
  refuseTerraform(path, text);
  try {
    const parts = await partsOf(path, text, name, options.cluster);
    // The reader then says what a file must hold.
    if (parts.length === 0) parts.push({ document: undefined, line: () => 1 });
    const readings = parts.map((part) => read(part, name, options));
    return { ...combine(readings, options.vhost), ...(path !== "-" && { file: path }) };
  } catch (error) {
    refuseHelmTemplate(text);
    throw error;
  }
}

async function partsOf(path: string, text: string, name: string, cluster?: string): Promise<Part[]> {
  if (text.trim() === "" || /\.json$/i.test(path) || (/^\s*[{[]/.test(text) && !/\.ya?ml$/i.test(path))) {
    const parsed = parseJson(text, name);
    // Manifests and Helm values may be JSON too, which the YAML parser reads.
    if (!isFields(parsed) || hasSections(parsed)) return [jsonPart(text, parsed)];
  }
  return (await import("./manifests.ts")).manifestParts(text, name, cluster);
}

function read(part: Part, name: string, { vhost, brokerVersion }: SourceOptions): Reading {
  refuseRascal(part.document);
  try {
    const definitions = readDefinitions(part.document, vhost);
    if (part.declared) return { part, definitions, objects: definitions.objects, problems: part.declared };
    return { part, definitions, ...asImported(part, definitions, brokerVersion ?? definitions.version) };
  } catch (error) {
    if (!(error instanceof DefinitionsError)) throw error;
    throw new InputError(`${name}:${part.line(error.path)}: ${error.message}`, { cause: error });
  }
}

function combine(readings: Reading[], onlyVhost?: string): Source {
  const problems = readings.flatMap(({ part, problems }) =>
    problems.map(({ path, ...problem }) => ({ ...problem, line: part.line(path) })),
  );
  const lines = new Map<string, number>();
  const note = (subject: Subject, line: number): void => {
    if (!lines.has(subjectKey(subject))) lines.set(subjectKey(subject), line);
  };

  /** The broker keeps the first queue or exchange of a name, and the last policy. */
  const unique = <Section extends "queues" | "exchanges" | "policies">(
    section: Section,
    kind: Subject["kind"],
  ): BrokerObjects[Section] => {
    const listed = readings.flatMap(({ part, objects }) =>
      objects[section].map((object, i) => ({ object, line: part.line([section, i]) })),
    );
    const kept = new Map<string, (typeof listed)[number]>();
    for (const { object, line } of kind === "policy" ? listed.toReversed() : listed) {
      const { vhost, name } = object;
      const winner = kept.get(scoped(vhost, name));
      note({ kind, vhost, name }, line);
      if (!winner) kept.set(scoped(vhost, name), { object, line });
      else if (!isDeepStrictEqual(winner.object, object)) {
        const message = `is listed twice with different settings, and the broker keeps only the ${kind === "policy" ? "last" : "first"}, which was checked. Remove one.`;
        const subject = { kind, vhost, name };
        problems.push({ rule: importDiffers.name, severity: "warning", subject, message, vhost, line });
      }
    }
    const objects = [...kept.values()].map(({ object }) => object);
    return (kind === "policy" ? objects.reverse() : objects) as BrokerObjects[Section];
  };

  const source = definitionsSource(merge(readings));
  const objects = {
    ...source.input.objects,
    queues: unique("queues", "queue"),
    exchanges: unique("exchanges", "exchange"),
    policies: unique("policies", "policy"),
  };
  const reported = problems.filter(({ vhost }) => onlyVhost === undefined || vhost === onlyVhost);
  const declaring = readings.every(({ part }) => part.declared);

  const lineFinder: Source["lines"] = () => {
    for (const { part, definitions } of readings) {
      definitions.objects.bindings.forEach((each, i) => note(bindingSubject(each), part.line(["bindings", i])));
      definitions.users.forEach(({ name }, i) =>
        note({ kind: "stack", vhost: "", name: `RabbitMQ user ${name}` }, part.line(["users", i])),
      );
      for (const { vhost, name, index } of definitions.operatorPolicies) {
        note({ kind: "policy", vhost, name }, part.line(["parameters", index]));
      }
      note({ kind: "stack", vhost: "", name: "RabbitMQ" }, part.line(["rabbit_version"]));
    }
    const own = new Map(reported.map(({ subject, message, line }) => [`${label(subject)} ${message}`, line]));
    return (finding) => own.get(finding.message) ?? lines.get(subjectKey(finding));
  };
  return { ...source, input: { ...source.input, objects, reported, declaring }, lines: lineFinder };
}

function merge(readings: Reading[]): Definitions {
  const all = <T>(pick: (definitions: Definitions) => T[]): T[] => readings.flatMap((each) => pick(each.definitions));
  const vhosts = new Map<string, BrokerObjects["vhosts"][number]>();
  for (const vhost of all(({ objects }) => objects.vhosts))
    vhosts.set(vhost.name, { ...vhosts.get(vhost.name), ...vhost });
  return {
    version: all(({ version }) => (version ? [version] : []))[0],
    home: readings[0]?.definitions.home ?? "/",
    objects: {
      vhosts: [...vhosts.values()],
      exchanges: all(({ objects }) => objects.exchanges),
      queues: all(({ objects }) => objects.queues),
      bindings: all(({ objects }) => objects.bindings),
      policies: all(({ objects }) => objects.policies),
      permissions: all(({ objects }) => objects.permissions),
    },
    operatorPolicies: all(({ operatorPolicies }) => operatorPolicies),
    users: all(({ users }) => users),
    others: [
      ...all(({ others }) => others),
      ...readings.flatMap(({ part }) => part.omitted ?? []).map((what) => ({ what })),
    ],
  };
}
