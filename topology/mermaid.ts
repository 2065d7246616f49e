import {
  type BrokerObjects,
  DEDUPLICATION,
  type Exchange,
  type Queue,
  SINGLE_ACTIVE_CONSUMER,
} from "./broker-objects.ts";
import { gateTarget, isGate } from "./gates.ts";
import type { Topology } from "./schema.ts";

/** The settings in force on an object, which can come from a policy or from its vhost. */
export interface EffectiveSettings {
  queueType(queue: Queue): string;
  deduplicates(queue: Queue): boolean;
  setting(queue: Queue, key: string): unknown;
  alternateExchange(exchange: Exchange): string | undefined;
}

const SHAPES = { exchange: ["{{", "}}"], queue: ["[", "]"], app: ["([", "])"] };

/** A flowchart with a box for each vhost. `topologies` add their apps. */
export function mermaid(objects: BrokerObjects, effective: EffectiveSettings, topologies: Topology[] = []): string {
  const ids = new Map<string, string>();
  const boxes = new Map(objects.vhosts.map(({ name }) => [name, [] as string[]]));
  const edges: string[] = [];

  // Ids are numbered, so that a name appears only inside a label.
  const node = (
    kind: keyof typeof SHAPES,
    vhost: string,
    name: string,
    ...details: (string | false | undefined)[]
  ): string => {
    const key = JSON.stringify([kind, vhost, name]);
    const id = ids.get(key) ?? `n${ids.size}`;
    if (!ids.has(key)) {
      const [open, close] = SHAPES[kind];
      const label = [name || "(default)", ...details.flatMap((detail) => detail || [])].map(text).join("<br>");
      boxes.get(vhost)?.push(`    ${id}${open}"${label}"${close}`);
      ids.set(key, id);
    }
    return id;
  };
  const edge = (from: string, arrow: string, to: string, label = ""): void => {
    edges.push(`  ${from} ${arrow}${label && `|"${label}"|`} ${to}`);
  };

  for (const { vhost, name, type } of objects.exchanges)
    node("exchange", vhost, name, type === DEDUPLICATION ? "dedup" : type);
  for (const queue of objects.queues) {
    const kind = isGate(queue) ? "gate" : effective.deduplicates(queue) ? "dedup" : effective.queueType(queue);
    node("queue", queue.vhost, queue.name, kind, queue.arguments[SINGLE_ACTIVE_CONSUMER] === true && "ordered");
  }
  for (const { vhost, source, destination, destination_type: kind, routing_key: key } of objects.bindings) {
    edge(node("exchange", vhost, source), "-->", node(kind, vhost, destination), text(key));
  }
  for (const gate of objects.queues) {
    const { vhost, name } = gate;
    const target = gateTarget(gate);
    if (target !== undefined) edge(node("queue", vhost, name), "-->", node("queue", vhost, target), "first copies");
  }
  for (const exchange of objects.exchanges) {
    const { vhost, name } = exchange;
    const alternate = effective.alternateExchange(exchange);
    if (alternate !== undefined)
      edge(node("exchange", vhost, name), "-.->", node("exchange", vhost, alternate), "unroutable");
  }
  for (const queue of objects.queues) {
    const { vhost, name } = queue;
    const [target, key] = ["dead-letter-exchange", "dead-letter-routing-key"].map((each) =>
      effective.setting(queue, each),
    );
    if (typeof target !== "string") continue;
    const isKeyed = typeof key === "string";
    const to = target === "" && isKeyed ? node("queue", vhost, key) : node("exchange", vhost, target);
    edge(
      node("queue", vhost, name),
      "-.->",
      to,
      target !== "" && isKeyed ? `dead letters<br>${text(key)}` : "dead letters",
    );
  }
  for (const { vhost, apps } of topologies) {
    for (const [name, { publishes, consumes, outbox }] of Object.entries(apps)) {
      const app = node("app", vhost, name, outbox && "outbox");
      for (const exchange of publishes) edge(app, "==>", node("exchange", vhost, exchange));
      for (const queue of consumes) edge(node("queue", vhost, queue), "==>", app);
    }
  }

  const subgraphs = [...boxes].flatMap(([vhost, nodes], i) => [
    `  subgraph v${i}["vhost ${text(vhost)}"]`,
    ...nodes,
    "  end",
  ]);
  return `${["flowchart LR", ...subgraphs, ...edges].join("\n")}\n`;
}

/** Mermaid reads a label as Markdown and HTML, so only letters, digits and the punctuation between them stay bare. */
function text(name: string): string {
  return name.replace(/(?<=[\p{L}\p{N}])[._-](?=[\p{L}\p{N}])|([^\p{L}\p{M}\p{N}])/gu, (kept, other?: string) =>
    other === undefined ? kept : `#${other.codePointAt(0)};`,
  );
}
