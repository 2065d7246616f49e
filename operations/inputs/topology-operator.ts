/** The Messaging Topology Operator's resources, with the defaults of its version 1.20. */
import { z } from "zod";
import { bindingSubject, show, type Subject } from "../../policies/finding.ts";
import { importDiffers } from "../../policies/rules/import.ts";
import { suggest } from "../../policies/suggest.ts";
import { InputError } from "./input-error.ts";
import { type Fields, isFields, type Part, type PlacedProblem } from "./part.ts";
import type { Located } from "./yaml.ts";

const table = z.record(z.string(), z.unknown()).default({});
const vhost = z
  .string()
  .transform((name) => name || "/")
  .default("/");
const named = { name: z.string(), vhost };
const declared = { ...named, autoDelete: z.boolean().default(false), arguments: table };
const policy = { ...named, pattern: z.string(), priority: z.int().default(0), definition: table };

const SPECS = {
  Vhost: z.object({
    name: z.string(),
    defaultQueueType: z.enum(["quorum", "classic", "stream"]).optional(),
    tags: z.unknown().optional(),
    limits: z.unknown().optional(),
  }),
  Queue: z.object({ ...declared, type: z.string().optional(), durable: z.boolean().optional() }),
  Exchange: z.object({ ...declared, type: z.string().default("direct"), durable: z.boolean().default(false) }),
  Binding: z.object({
    vhost,
    source: z.string().default(""),
    destination: z.string().default(""),
    // The operator's client takes anything but "queue" for an exchange.
    destinationType: z.enum(["queue", "exchange"]).default("exchange"),
    routingKey: z.string().default(""),
    arguments: table,
  }),
  Policy: z.object({ ...policy, applyTo: z.string().default("all") }),
  OperatorPolicy: z.object({ ...policy, applyTo: z.string().default("queues") }),
  SuperStream: z.object({
    ...named,
    partitions: z.int().min(0).max(10_000).default(3),
    routingKeys: z.array(z.string()).default([]),
  }),
};
/** These declare nothing that a rule judges. `import` lists them as left out. */
const OTHER_KINDS = ["User", "Permission", "TopicPermission", "Shovel", "Federation", "SchemaReplication"];
const OTHER_FIELDS = ["rabbitmqClusterReference", "deletionPolicy", "deleteIfEmpty", "deleteIfUnused", "tracing"];

interface Resource {
  kind: string;
  metadata?: { name?: string };
  spec?: Fields & { rabbitmqClusterReference?: { name?: string; connectionSecret?: { name?: string } } };
}

export function isOperatorResource(value: unknown): boolean {
  if (!isFields(value) || !String(value.apiVersion).startsWith("rabbitmq.com/")) return false;
  return [...Object.keys(SPECS), ...OTHER_KINDS].includes(String(value.kind));
}

export function operatorPart(resources: Located[], name: string, cluster?: string): Part {
  const document: Record<string, Fields[]> = { queues: [] };
  const lines = new Map<string, number>();
  const problems: PlacedProblem[] = [];
  const omitted: string[] = [];

  for (const located of ofOneCluster(resources, name, cluster)) {
    const { kind, metadata, spec } = located.value as Resource;
    if (OTHER_KINDS.includes(kind)) {
      omitted.push(`${kind} resource ${show(metadata?.name ?? "")}`);
      continue;
    }
    // The API server drops a field that is null.
    const fields = Object.fromEntries(Object.entries(spec ?? {}).filter(([, value]) => value !== null));
    const read = <Schema extends z.ZodType>(schema: Schema): z.output<Schema> => {
      const result = schema.safeParse(fields);
      if (result.success) return result.data;
      const path = ["spec", ...(result.error.issues[0]?.path ?? [])];
      const cause = `${z.core.toDotPath(path)} is not as the operator's ${kind} takes it`;
      throw new InputError(`${name}:${located.line(path)}: ${cause}. ${result.error.issues[0]?.message}.`);
    };
    objectsOf(kind as keyof typeof SPECS, read).forEach(({ section, item, subject }, i) => {
      const path = [section, (document[section] ??= []).push(item) - 1];
      lines.set(path.join("/"), located.line([]));
      if (i > 0) return;
      for (const problem of fieldProblems(kind as keyof typeof SPECS, fields)) {
        problems.push({ ...problem, severity: "warning", subject, path, vhost: String(item.vhost ?? item.name) });
      }
    });
  }
  return { document, line: (path) => lines.get(path.slice(0, 2).join("/")) ?? 1, declared: problems, omitted };
}

function ofOneCluster(resources: Located[], name: string, wanted?: string): Located[] {
  const clusterOf = ({ value }: Located): string | undefined => {
    const reference = (value as Resource).spec?.rabbitmqClusterReference;
    return reference?.name ?? reference?.connectionSecret?.name;
  };
  const clusters = [...new Set(resources.flatMap((each) => clusterOf(each) ?? []))];
  if (wanted === undefined ? clusters.length > 1 : !clusters.includes(wanted)) {
    throw new InputError(`${name}: Its resources are for ${clusters.map(show).join(", ")}. Choose one with --cluster.`);
  }
  return resources.filter((each) => wanted === undefined || (clusterOf(each) ?? wanted) === wanted);
}

function* fieldProblems(kind: keyof typeof SPECS, fields: Fields): Iterable<{ rule: string; message: string }> {
  const known = [...Object.keys(SPECS[kind].shape), ...OTHER_FIELDS];
  for (const field of Object.keys(fields).filter((each) => !known.includes(each))) {
    const meant = suggest(field, known);
    const fix = meant ? `Did you mean ${show(meant)}?` : "Remove it.";
    yield {
      rule: importDiffers.name,
      message: `has the field ${show(field)}, which the operator does not know. ${fix}`,
    };
  }
  if (kind === "Queue" && fields.durable === undefined) {
    const message =
      "does not state durable, which the operator takes for false before its version 1.20. Set it to true.";
    yield { rule: "transient-object", message };
  }
}

interface Entry {
  section: string;
  item: Fields;
  subject: Subject;
}

function objectsOf(kind: keyof typeof SPECS, read: <S extends z.ZodType>(schema: S) => z.output<S>): Entry[] {
  const entry = (section: string, kind: Subject["kind"], item: Fields & { vhost: string; name: string }): Entry => ({
    section,
    item,
    subject: { kind, vhost: item.vhost, name: item.name },
  });
  const binding = (item: Fields & Parameters<typeof bindingSubject>[0]): Entry => ({
    section: "bindings",
    item,
    subject: bindingSubject(item),
  });
  switch (kind) {
    case "Vhost": {
      const { defaultQueueType, ...rest } = read(SPECS.Vhost);
      const subject = { kind: "stack", vhost: "", name: `Vhost ${show(rest.name)}` } as const;
      return [{ section: "vhosts", item: { ...rest, default_queue_type: defaultQueueType }, subject }];
    }
    case "Queue": {
      const { type, durable = true, autoDelete, arguments: args, ...rest } = read(SPECS.Queue);
      const typed = { ...args, ...(type && { "x-queue-type": type }) };
      return [entry("queues", "queue", { ...rest, durable, auto_delete: autoDelete, arguments: typed })];
    }
    case "Exchange": {
      const { autoDelete, ...rest } = read(SPECS.Exchange);
      return [entry("exchanges", "exchange", { ...rest, auto_delete: autoDelete })];
    }
    case "Binding": {
      const { destinationType, routingKey, ...rest } = read(SPECS.Binding);
      return [binding({ ...rest, destination_type: destinationType, routing_key: routingKey })];
    }
    case "Policy": {
      const { applyTo, ...rest } = read(SPECS.Policy);
      return [entry("policies", "policy", { ...rest, "apply-to": applyTo })];
    }
    case "OperatorPolicy": {
      const { vhost, name, applyTo, ...rest } = read(SPECS.OperatorPolicy);
      const value = { ...rest, "apply-to": applyTo };
      return [entry("parameters", "policy", { vhost, name, component: "operator_policy", value })];
    }
    case "SuperStream": {
      const { vhost, name, partitions, routingKeys } = read(SPECS.SuperStream);
      const keys = routingKeys.length > 0 ? routingKeys : Array.from({ length: partitions }, (_, i) => String(i));
      const streams = keys.flatMap((key, i) => {
        const ends = { vhost, source: name, destination: `${name}-${key}`, destination_type: "queue" };
        return [
          entry("queues", "queue", { vhost, name: ends.destination, arguments: { "x-queue-type": "stream" } }),
          binding({ ...ends, routing_key: key, arguments: { "x-stream-partition-order": i } }),
        ];
      });
      return [entry("exchanges", "exchange", { vhost, name, type: "direct" }), ...streams];
    }
  }
}
