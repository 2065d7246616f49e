/** The values that the shovel and federation plugins accept. A fault names only the field, as a URI can hold a password. */
import { z } from "zod";
import { show } from "../../policies/finding.ts";
import { type Fields, isFields } from "./part.ts";

type Shape = Record<string, z.ZodType>;

/** A placeholder counts, as Helm or a script replaces it before the import. */
const uri = z.string().regex(/^amqps?:\/\/|\{\{|\$/i);
const uris = z.union([uri, z.array(uri)]).describe("an amqp:// or amqps:// URI, or a list of them");
const text = z.string().describe("a string");
const number = z.number().describe("a number");
const flag = z.boolean().describe("true or false");
const table = z.union([z.looseObject({}), z.tuple([])]).describe("an object");
const oneOf = (...values: string[]): z.ZodType => z.enum(values).describe(values.map(show).join(" or "));
const deleteAfter = (...words: string[]): z.ZodType =>
  z.union([z.int().min(0), z.enum(words)]).describe(`a count or ${words.map(show).join(" or ")}`);

const all = (type: z.ZodType, names: string): Shape => Object.fromEntries(names.split(" ").map((name) => [name, type]));

const ACK_MODE = oneOf("on-confirm", "on-publish", "no-ack");

const UPSTREAM: Shape = {
  ...all(text, "exchange queue consumer-tag"),
  ...all(number, "prefetch-count reconnect-delay max-hops expires message-ttl"),
  ...all(flag, "trust-user-id bind-nowait"),
  "ack-mode": ACK_MODE,
  "resource-cleanup-mode": oneOf("default", "never"),
  "queue-type": oneOf("classic", "quorum"),
  "channel-use-mode": oneOf("multiple", "single"),
};

/** It includes the fields that RabbitMQ 4.3 added. */
const SHOVEL: Shape = {
  ...all(uris, "src-uri dest-uri"),
  ...all(oneOf("amqp091", "amqp10", "local"), "src-protocol dest-protocol"),
  ...all(flag, "internal src-predeclared dest-predeclared dest-add-forward-headers dest-add-timestamp-header"),
  ...all(table, "internal_owner src-consumer-args"),
  ...all(number, "reconnect-delay src-delete-after-duration"),
  "src-consumer-name": text,
  "ack-mode": ACK_MODE,
};

const LOCAL = {
  src: {
    ...all(text, "src-exchange src-exchange-key src-queue"),
    "src-queue-args": table,
    "src-delete-after": deleteAfter("never", "queue-length"),
  },
  dest: { ...all(text, "dest-exchange dest-exchange-key dest-queue"), "dest-queue-args": table },
};

const PROTOCOLS: Record<string, Record<"src" | "dest", Shape>> = {
  local: LOCAL,
  amqp091: {
    src: {
      ...LOCAL.src,
      ...all(number, "prefetch-count src-prefetch-count"),
      "delete-after": LOCAL.src["src-delete-after"],
    },
    dest: {
      ...LOCAL.dest,
      ...all(flag, "add-forward-headers add-timestamp-header"),
      ...all(table, "publish-properties dest-publish-properties"),
    },
  },
  amqp10: {
    src: { "src-address": text, "src-prefetch-count": number, "src-delete-after": deleteAfter("never") },
    dest: {
      "dest-address": text,
      ...all(table, "dest-application-properties dest-message-annotations dest-properties"),
    },
  },
};

type Fault = [cause: string, fix: string];

/** Why the broker refuses a runtime parameter of one of these plugins. */
export function* linkFaults(component: unknown, value: unknown): Iterable<Fault> {
  if (component === "shovel") yield* shovelFaults(isFields(value) ? value : {});
  if (component === "federation-upstream") yield* fieldFaults(value, { ...UPSTREAM, uri: uris }, ["uri"]);
  if (component !== "federation-upstream-set") return;
  if (!Array.isArray(value)) yield ["is not a list", 'Write [{ "upstream": NAME }].'];
  else for (const each of value) yield* fieldFaults(each, { ...UPSTREAM, upstream: text }, ["upstream"]);
}

function* fieldFaults(value: unknown, shape: Shape, required: string[]): Iterable<Fault> {
  const fields = isFields(value) ? value : {};
  for (const name of required) if (!(name in fields)) yield [`has no ${show(name)}`, "Add it."];
  for (const [name, field] of Object.entries(fields)) {
    const type = Object.hasOwn(shape, name) ? shape[name] : undefined;
    if (!type) yield [`has the unknown field ${show(name)}`, "Correct or remove it."];
    else if (!type.safeParse(field).success) yield [`has a bad ${show(name)}`, `Use ${type.description}.`];
  }
}

function* shovelFaults(value: Fields): Iterable<Fault> {
  const [shape, required] = [{ ...SHOVEL }, ["src-uri", "dest-uri"]];
  for (const end of ["src", "dest"] as const) {
    const protocol = Object.keys(PROTOCOLS).find((name) => name === value[`${end}-protocol`]) ?? "amqp091";
    Object.assign(shape, PROTOCOLS[protocol]?.[end]);
    const places = [`${end}-queue`, `${end}-exchange`];
    const given = places.filter((name) => name in value).length;
    if (protocol === "amqp10") required.push(`${end}-address`);
    else if (given === 2) yield [`has both ${places.map(show).join(" and ")}`, "Remove one."];
    else if (given === 0 && end === "src") yield [`has neither ${places.map(show).join(" nor ")}`, "Add one."];
  }
  yield* fieldFaults(value, shape, required);
  if (value["ack-mode"] === "no-ack" && typeof (value["src-delete-after"] ?? value["delete-after"]) === "number") {
    yield ['counts messages for "delete-after" without acknowledging them', 'Use another "ack-mode".'];
  }
}
