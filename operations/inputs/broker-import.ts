/** What RabbitMQ 4.2's import makes of a definitions document, where that differs from what the document seems to say. */
import { scoped } from "../../policies/collections.ts";
import { bindingSubject, show, type Subject } from "../../policies/finding.ts";
import { CACHE_ARGUMENTS, POLICY_KEYS, QUEUE_ARGUMENTS, QUEUE_TYPES } from "../../policies/known-arguments.ts";
import { patternFault } from "../../policies/pcre.ts";
import { importDiffers, importRefused } from "../../policies/rules/import.ts";
import { type BrokerObjects, PREDECLARED_EXCHANGES, type Queue } from "../../topology/broker-objects.ts";
import type { Definitions } from "../../topology/definitions.ts";
import { linkFaults } from "./link-parameters.ts";
import { type Fields, isFields, type Part, type Path, type PlacedProblem } from "./part.ts";

type Problem = Pick<PlacedProblem, "rule" | "severity" | "message">;

const refused = (cause: string, fix: string): Problem => ({
  rule: importRefused.name,
  severity: "error",
  message: `${cause}, so the broker refuses the file. ${fix}`,
});
const differs = (message: string): Problem => ({ rule: importDiffers.name, severity: "warning", message });

/** What the checks of one item know about the rest of the document. */
interface Context {
  vhosts: Set<unknown>;
  users: Set<unknown>;
  defaultTypes: Map<string, string | undefined>;
  exchangeTypes: Map<string, string>;
  /** The queues and exchanges whose names start with "amq.", as kind and scoped name. */
  skipped: Set<string>;
  queues: Queue[];
  isOld: boolean;
}

const SECTIONS: Record<string, (item: Fields, vhost: string, context: Context) => Iterable<Problem>> = {
  users: userProblems,
  vhosts: vhostProblems,
  permissions: permissionProblems,
  topic_permissions: permissionProblems,
  global_parameters: () => [],
  parameters: parameterProblems,
  policies: policyProblems,
  exchanges: exchangeProblems,
  queues: queueProblems,
  bindings: bindingProblems,
};
const GLOBAL = ["users", "vhosts", "global_parameters"];

/** `definitions` is what was read from the part. The objects keep its order. */
export function asImported(
  { document, json }: Part,
  { objects, home }: Definitions,
  version: string | undefined,
): { objects: BrokerObjects; problems: PlacedProblem[] } {
  const file = document as Record<string, Fields[] | null | undefined>;
  const queues = objects.queues.map((queue, i) => importedQueue(queue, file.queues?.[i]));
  const context: Context = {
    vhosts: new Set(file.vhosts?.map(({ name }) => name)),
    users: new Set(file.users?.map(({ name }) => name)),
    defaultTypes: new Map(objects.vhosts.map((each) => [each.name, each.default_queue_type])),
    exchangeTypes: new Map(objects.exchanges.map(({ vhost, name, type }) => [scoped(vhost, name), type])),
    skipped: new Set([...reserved("queue", queues), ...reserved("exchange", objects.exchanges)]),
    queues,
    isOld: /^[0-3]\b/.test(version ?? ""),
  };

  const problems: PlacedProblem[] = [];
  const report = (path: Path, found: Iterable<Problem>): void => {
    const [section, index] = path as [string, number];
    const item = Object.hasOwn(SECTIONS, section) ? file[section]?.[index] : undefined;
    const own = GLOBAL.includes(section) ? undefined : item && vhostOf(item, home);
    const vhost = section === "vhosts" ? (item?.name as string | undefined) : own;
    for (const problem of found) problems.push({ ...problem, subject: subjectOf(section, item, home), path, vhost });
  };
  for (const [section, judge] of Object.entries(SECTIONS)) {
    if (file[section] === null)
      report([section], [refused(`has null for ${show(section)}`, "Write [], or remove it.")]);
    file[section]?.forEach((item, i) => {
      if (!GLOBAL.includes(section)) report([section, i], placementProblems(item, context));
      report([section, i], judge(item, vhostOf(item, home), context));
    });
  }
  for (const { path, text } of json?.floats ?? []) report(path, floatProblems(path, text));
  for (const path of json?.repeats ?? []) {
    report(path, [differs(`has the key ${show(path.at(-1))} twice, and the broker reads only the first. Remove one.`)]);
  }
  return { objects: { ...objects, queues }, problems };
}

function vhostOf(item: Fields, home: string): string {
  return typeof item.vhost === "string" ? item.vhost : home;
}

function reserved(kind: string, objects: { vhost: string; name: string }[]): string[] {
  return objects
    .filter(({ name }) => name.startsWith("amq.") && !(kind === "exchange" && PREDECLARED_EXCHANGES.has(name)))
    .map(({ vhost, name }) => kind + scoped(vhost, name));
}

/** Only the argument gives a queue its type. Some brokers wrote "undefined" there, which counts as none. */
function importedQueue(queue: Queue, item: Fields | undefined): Queue {
  const { "x-queue-type": type, ...rest } = queue.arguments;
  const isIgnored =
    type === "undefined" || (type !== undefined && !show(item?.arguments ?? "").includes('"x-queue-type"'));
  return isIgnored ? { ...queue, arguments: rest } : queue;
}

function subjectOf(section: string, item: Fields | undefined, home: string): Subject {
  const part = (name: string): Subject => ({ kind: "stack", vhost: "", name });
  if (!item) return part("The file");
  const [vhost, name] = [vhostOf(item, home), item.name as string];
  if (section === "queues") return { kind: "queue", vhost, name };
  if (section === "exchanges") return { kind: "exchange", vhost, name };
  if (section === "policies" || item.component === "operator_policy") return { kind: "policy", vhost, name };
  if (section === "bindings") {
    const { source, destination, routing_key: key } = item as { source: string; destination: string } & Fields;
    return bindingSubject({ vhost, source, destination, routing_key: typeof key === "string" ? key : "" });
  }
  if (section === "users") return part(`RabbitMQ user ${name}`);
  if (section === "vhosts") return part(`Vhost ${show(name)}`);
  if (section.endsWith("parameters")) return part(`Parameter ${show(name)}`);
  return part(`The permission of user ${show(item.user)} in vhost ${show(vhost)}`);
}

/** A file that lists no vhosts is meant for one that exists already. */
function* placementProblems({ vhost }: Fields, { vhosts }: Context): Iterable<Problem> {
  if (vhosts.size === 0 || vhosts.has(vhost)) return;
  if (vhost === undefined) {
    yield refused('has no "vhost", in a file that lists vhosts', "Add it.");
    return;
  }
  const cause = "is in a vhost that the file does not list";
  const fix = 'Add it to "vhosts", or correct the name.';
  yield vhost === "/"
    ? differs(`${cause}, and a new node that loads definitions at boot does not create "/". ${fix}`)
    : refused(cause, `Only a broker that has that vhost already takes it. ${fix}`);
}

function* tableProblems(field: string, table: unknown, { isOld }: Context): Iterable<Problem> {
  if (table === null) yield refused(`has null for ${show(field)}`, "Write {}, or remove it.");
  else if (Array.isArray(table)) {
    // RabbitMQ 3 exported some tables this way.
    if (table.length > 0 && !isOld) yield refused(`has a list for ${show(field)}`, "Write an object.");
  } else if (isFields(table) && field === "arguments") {
    for (const key of Object.keys(table).filter((each) => holdsNull(table[each]))) {
      yield refused(`has null in the argument ${show(key)}`, "Give it a value, or remove it.");
    }
  }
}

function holdsNull(value: unknown): boolean {
  return value === null || (typeof value === "object" && Object.values(value).some(holdsNull));
}

function nonBooleans(item: Fields, ...flags: string[]): string[] {
  return flags.flatMap((flag) =>
    item[flag] === undefined || typeof item[flag] === "boolean" ? [] : `has ${flag} ${show(item[flag])}`,
  );
}
const USE_BOOLEAN = "Write true or false, without quotes.";

function* queueProblems(item: Fields, vhost: string, context: Context): Iterable<Problem> {
  for (const cause of nonBooleans(item, "durable", "auto_delete")) yield refused(cause, USE_BOOLEAN);
  yield* tableProblems("arguments", item.arguments, context);
  if (!QUEUE_TYPES.includes(item.type as string)) return;
  const fallback = item.durable !== false && item.auto_delete !== true && context.defaultTypes.get(vhost);
  const stated = isFields(item.arguments) ? item.arguments["x-queue-type"] : undefined;
  const actual = QUEUE_TYPES.find((type) => type === (stated ?? fallback)) ?? "classic";
  if (actual === item.type) return;
  yield differs(
    `has "type": ${show(item.type)}, which an import ignores, so it becomes a ${actual} queue and was checked as one. Set x-queue-type in its arguments.`,
  );
}

function* exchangeProblems(item: Fields, _vhost: string, context: Context): Iterable<Problem> {
  for (const cause of nonBooleans(item, "durable", "auto_delete", "internal")) {
    const message = `${cause}, which the broker stores as it is, and then refuses every client that declares the exchange. ${USE_BOOLEAN}`;
    yield { ...refused(cause, USE_BOOLEAN), message };
  }
  yield* tableProblems("arguments", item.arguments, context);
}

function* bindingProblems(item: Fields, vhost: string, context: Context): Iterable<Problem> {
  const {
    source,
    destination,
    destination_type: kind,
  } = item as Record<"source" | "destination" | "destination_type", string>;
  yield* tableProblems("arguments", item.arguments, context);
  for (const [end, name] of [
    ["exchange", source],
    [kind, destination],
  ] as const) {
    if (!context.skipped.has(end + scoped(vhost, name))) continue;
    yield refused(
      `needs the ${end} ${show(name)}, which an import skips for its "amq."`,
      "Rename that, or remove both.",
    );
  }
  if (typeof item.routing_key === "string") return;
  const type = context.exchangeTypes.get(scoped(vhost, source)) ?? PREDECLARED_EXCHANGES.get(source);
  if (type === "x-local-random") yield refused("has no routing_key", 'Write "".');
  else if (type === "direct" || type === "topic") {
    yield differs(
      `has no routing_key. The broker takes it, but it matches no message that has a key. Add the key, or "" for an empty one.`,
    );
  }
}

function* policyProblems({ priority, definition }: Fields, _vhost: string, context: Context): Iterable<Problem> {
  if (priority !== undefined && typeof priority !== "number") {
    yield refused(`has priority ${show(priority)}`, "Write a number, without quotes.");
  }
  yield* tableProblems("definition", definition ?? undefined, context);
}

function* parameterProblems({ component, value }: Fields, vhost: string, context: Context): Iterable<Problem> {
  if (component === "policy") yield refused("is a policy among the parameters", 'Move it to "policies".');
  for (const [cause, fix] of linkFaults(component, value)) yield refused(cause, fix);
  if (!isFields(value)) return;
  const unknown = (...known: string[]): Problem[] =>
    Object.keys(value)
      .filter((key) => !known.includes(key))
      .map((key) => refused(`has the field ${show(key)}`, `Use only ${known.join(", ")}.`));
  if (component === "operator_policy") {
    if (value.priority === undefined) yield refused("is an operator policy without a priority", "Add one.");
    yield* unknown("pattern", "apply-to", "priority", "definition");
    yield* policyProblems(value, vhost, context);
  } else if (component === "vhost-limits") {
    yield* unknown("max-connections", "max-queues");
    for (const [key, limit] of Object.entries(value)) {
      if (!Number.isInteger(limit)) yield refused(`has ${show(limit)} for ${show(key)}`, "Write a whole number.");
    }
  }
}

function* vhostProblems(item: Fields, _vhost: string, context: Context): Iterable<Problem> {
  for (const cause of nonBooleans(item, "tracing")) yield refused(cause, USE_BOOLEAN);
  if (item.metadata === null) yield* tableProblems("metadata", null, context);
  const inMetadata = isFields(item.metadata) ? item.metadata.default_queue_type : undefined;
  const type = inMetadata === undefined ? (item.default_queue_type ?? undefined) : inMetadata;
  if (type === undefined || type === "undefined") return;
  if (!QUEUE_TYPES.includes(type as string) && !/^rabbit_\w+_queue$/.test(type as string)) {
    yield refused(`has default_queue_type ${show(type)}`, `Use one of ${QUEUE_TYPES.join(", ")}, in its "metadata".`);
  } else if (inMetadata === undefined && type !== "classic") {
    const cause = `has default_queue_type ${show(type)} outside its "metadata", where an import ignores it`;
    const needy = context.queues.find(
      ({ vhost, arguments: args }) =>
        vhost === item.name &&
        !("x-queue-type" in args) &&
        Object.keys(args).some((key) => QUEUE_ARGUMENTS.get(key)?.queueTypes.includes("classic") === false),
    );
    yield needy
      ? refused(`${cause}. Queue ${show(needy.name)} cannot be a classic queue`, "Move it there.")
      : differs(`${cause}, so its queues become classic. They were checked as if it applied. Move it there.`);
  }
}

function* userProblems(item: Fields): Iterable<Problem> {
  const { tags = item.administrator, password_hash: hash } = item;
  if (tags === undefined || tags === null) yield refused('has no "tags"', "Add them, or [] for none.");
  if (hash === undefined) return;
  if ("password" in item) yield refused("has both a password and a password_hash", "Remove one.");
  else if (typeof hash !== "string" || !isBase64(hash)) {
    yield refused("has a password_hash that is not base64", '"rabbitmqctl hash_password" prints one.');
  }
}

/** A placeholder counts, as Helm or a script replaces it before the import. */
function isBase64(hash: string): boolean {
  const bare = hash.replace(/\s/g, "");
  return /\{\{|\$/.test(hash) || (bare.length % 4 === 0 && /^[A-Za-z\d+/]*={0,2}$/.test(bare));
}

function* permissionProblems(item: Fields, _vhost: string, { users }: Context): Iterable<Problem> {
  // Brokers often get their first administrator from their configuration, outside the file.
  if (users.size > 0 && !users.has(item.user)) {
    yield differs(
      'is for a user that the file does not list, so the import fails unless the broker has that user. Add it to "users".',
    );
  }
  for (const field of ["configure", "write", "read"]) {
    const fault = typeof item[field] === "string" && patternFault(item[field]);
    if (fault)
      yield refused(`has the ${field} pattern ${show(item[field])}, which ${fault}`, '".*" matches everything.');
  }
}

function* floatProblems(path: Path, text: string): Iterable<Problem> {
  const [section, , ...rest] = path.map(String);
  const key = rest.pop() ?? "";
  const place = [section, ...rest].join(".");
  const argument = place === "queues.arguments" ? QUEUE_ARGUMENTS.get(key) : undefined;
  const isPolicy = place === "policies.definition" || place === "parameters.value.definition";
  const cause = `has ${key} ${text}, which is not an integer to RabbitMQ`;
  const fix = `Write ${Number(text)}.`;
  if (argument?.lenient) yield differs(`${cause}. ${fix}`);
  else if (
    argument ??
    (isPolicy ? POLICY_KEYS.has(key) : place === "exchanges.arguments" && CACHE_ARGUMENTS.includes(key))
  ) {
    yield refused(cause, fix);
  }
}
