import type { Binding } from "../topology/broker-objects.ts";

/** An `error` loses messages, silently fails to deduplicate, or is refused by the broker or breaks it. */
export type Severity = "error" | "warning";

export const KINDS = ["queue", "exchange", "binding", "policy", "stack"] as const;

/** What a finding is about. The stack's parts have no vhost: "". */
export interface Subject {
  kind: (typeof KINDS)[number];
  vhost: string;
  name: string;
  /** Only for a binding, whose name gives just its two ends. */
  routingKey?: string;
}

export interface Finding extends Subject {
  rule: string;
  severity: Severity;
  /** Whole sentences: the object, the value, what will happen and the fix. */
  message: string;
}

/** A finding on one line. */
export function formatFinding({ severity, rule, message }: Finding): string {
  // A custom rule may pass on a name as it is, and a name may hold a line break or a terminal's escape codes.
  return `${severity} ${rule}: ${message.replace(/[\p{Cc}\p{Zl}\p{Zp}]/gu, " ")}`;
}

/** A name or value inside a message. Quotes tell the string "1" from the number. */
export function show(value: unknown): string {
  return JSON.stringify(value);
}

export function label({ kind, vhost, name, routingKey }: Subject): string {
  if (kind === "stack") return name;
  const key = routingKey === undefined ? "" : ` with routing key ${show(routingKey)}`;
  return `${kind.charAt(0).toUpperCase()}${kind.slice(1)} ${show(name)}${key}${vhost && ` in vhost ${show(vhost)}`}`;
}

export function bindingSubject(binding: Pick<Binding, "vhost" | "source" | "destination" | "routing_key">): Subject {
  const { vhost, source, destination, routing_key: routingKey } = binding;
  return { kind: "binding", vhost, name: `${source} -> ${destination}`, routingKey };
}

export function subjectKey({ kind, vhost, name, routingKey }: Subject): string {
  return JSON.stringify([kind, vhost, name, routingKey]);
}
