import fc from "fast-check";
import { afterAll, beforeAll, expect, test } from "vitest";
import { api } from "../../../../infra/clients/management.ts";
import { patternFault } from "../../../../policies/pcre.ts";
import { sharedBroker, uniqueName } from "../../../support/servers.ts";
import { findingsOf, imports, predictsRefusal, raw, textOf } from "./import.ts";

const vhost = uniqueName("import");
let broker: Awaited<ReturnType<typeof sharedBroker>>;
beforeAll(async () => void (broker = await sharedBroker("none")));
afterAll(async () => {
  await Promise.all([vhost, `${vhost}-new`].map((name) => broker.management.delete(api`vhosts/${name}`)));
  await broker.management.delete(api`users/${vhost}`);
});

let files = 0;
/** A valid file. Its names are new each time, as an import skips what exists. */
function valid(): any {
  const name = `n${files++}`;
  const lasting = { vhost, name, durable: true, auto_delete: false };
  const policy = () => ({ pattern: "^none$", "apply-to": "queues", priority: 1, definition: { "max-length": 9 } });
  return {
    vhosts: [{ name: vhost, metadata: {} }],
    users: [{ name: vhost, password_hash: "c2FsdHNhbHQ=", tags: [] }],
    permissions: [{ user: vhost, vhost, configure: "^a", write: ".*", read: "" }],
    exchanges: [{ ...lasting, type: "direct", arguments: {} }],
    queues: [{ ...lasting, arguments: { "x-max-length": 5 } }],
    bindings: [{ vhost, source: name, destination: name, destination_type: "queue", routing_key: "k", arguments: {} }],
    policies: [{ vhost, name: "p", ...policy() }],
    parameters: [{ vhost, name: "p", component: "operator_policy", value: policy() }],
  };
}

/** A valid file with the values at some dotted paths changed. It keeps only the sections that the change needs. */
function changed(changes: Record<string, unknown>) {
  const file = valid();
  for (const [path, value] of Object.entries(changes)) {
    const keys = path.split(".");
    keys.slice(0, -1).reduce((parent, key) => parent[key], file)[keys.at(-1)!] = value;
  }
  const touched = Object.keys(changes).map((path) => path.split(".")[0]!);
  const needs: Record<string, string[]> = { bindings: ["queues", "exchanges"], permissions: ["users"] };
  const kept = ["vhosts", ...touched, ...touched.flatMap((section) => needs[section] ?? [])];
  return Object.fromEntries(Object.entries<any>(file).filter(([section]) => kept.includes(section)));
}

test("a valid file is imported, and has no error", async () => {
  const text = textOf(valid());
  expect((await findingsOf(text))?.filter(({ severity }) => severity === "error")).toEqual([]);
  expect(await imports(broker, text)).toBe(true);
});

test.for<[string, Record<string, unknown>]>([
  ["import-refused", { "bindings.0.vhost": undefined }],
  ["import-refused", { "queues.0.vhost": "unlisted" }],
  ["import-refused", { "queues.0.arguments.x-message-ttl": raw("5000.0") }],
  ["import-refused", { "queues.0.durable": "true" }],
  ["import-refused", { "policies.0.priority": "2" }],
  ["import-refused", { "vhosts.0": { name: `${vhost}-new`, metadata: { default_queue_type: "qourum" } } }],
  ["import-refused", { "queues.0.name": "amq.gen-first", "bindings.0.destination": "amq.gen-first" }],
  ["import-refused", { "users.0.tags": undefined }],
  ["import-refused", { parameters: null }],
  ["queue-type-refuses", { "queues.0.type": "quorum", "queues.0.arguments.x-delivery-limit": 5 }],
  ["policy-pattern-invalid", { "policies.0.pattern": "*" }],
  ["operator-policy-definition", { "parameters.0.value.definition.dead-letter-exchange": "dead" }],
])("%s reports what the broker refuses: %j", async ([rule, changes]) => {
  const text = textOf(changed(changes));
  expect(await findingsOf(text)).toContainEqual(expect.objectContaining({ rule, severity: "error" }));
  expect(await imports(broker, text)).toBe(false);
});

/** Imports a file that gets one warning, and gives the queue as the broker then has it. */
async function warned(text: string, says: string) {
  const findings = await findingsOf(text);
  expect(predictsRefusal(findings)).toBe(false);
  expect(findings?.filter(({ rule }) => rule === "import-differs")).toMatchObject([
    { message: expect.stringContaining(says) },
  ]);
  expect(await imports(broker, text)).toBe(true);
  return broker.management.get<any>(`${api`queues/${vhost}/${JSON.parse(text).queues[0].name}`}?disable_stats=true`);
}

test("a queue's type beside its arguments is ignored", async () => {
  const file = changed({ "queues.0.type": "quorum", "queues.0.arguments.x-max-priority": 5 });
  expect(await warned(textOf(file), "becomes a classic queue")).toMatchObject({ type: "classic" });
});

test("a default queue type outside the vhost's metadata is ignored", async () => {
  const file = changed({ "vhosts.0.default_queue_type": "quorum", "queues.0.durable": true });
  expect(await warned(textOf(file), "become classic")).toMatchObject({ type: "classic" });
});

test("the first value of a repeated key counts", async () => {
  const file = changed({ "queues.0.auto_delete": raw("false,§auto_delete§:null") });
  expect(await warned(textOf(file).replaceAll("§", '"'), "twice")).toMatchObject({ auto_delete: false });
});

test("a direct binding without a routing key gets no message that has one", async () => {
  const { name } = await warned(textOf(changed({ "bindings.0.routing_key": undefined })), "no routing_key");
  const message = { routing_key: name, payload: "", payload_encoding: "string", properties: {} };
  const { text } = await broker.management.send("POST", api`exchanges/${vhost}/${name}/publish`, message);
  expect(JSON.parse(text)).toEqual({ routed: false });
});

test("a flag of an exchange that is a string is stored, and then the exchange cannot be declared", async () => {
  const file = changed({ "exchanges.0.durable": "true" });
  expect(await findingsOf(textOf(file))).toMatchObject([{ rule: "import-refused", severity: "error" }]);
  expect(await imports(broker, textOf(file))).toBe(true);
  const declaring = broker.management.put(api`exchanges/${vhost}/${file.exchanges[0].name}`, {
    type: "direct",
    durable: true,
  });
  await expect(declaring).rejects.toThrow(/inequivalent arg 'durable'/);
});

const under = (prefix: string, names: string) => names.split(" ").map((name) => `${prefix}.${name}`);
const NUMBERS = [0, -1, 7, 1.5, raw("7.0"), raw("1e3"), "7", true, null];
const FLAGS = [undefined, true, false, "true", "false", null, 1];
const TABLES = [undefined, null, [], {}, { note: null }, { note: [1.5, "a"] }];
const LIMITS = "message-ttl expires max-length max-length-bytes delivery-limit";
const POLICIES = ["policies.0", "parameters.0.value"];
const inPolicies = (names: string) => POLICIES.flatMap((prefix) => under(prefix, names));
const inDefinitions = (names: string) => POLICIES.flatMap((prefix) => under(`${prefix}.definition`, names));

/** Places in a file, each with values that someone might put there. */
const MUTATIONS: [string[], unknown[]][] = [
  [under("queues.0", "durable auto_delete"), FLAGS],
  [["queues.0.arguments", "exchanges.0.arguments", "bindings.0.arguments"], TABLES],
  [under("queues.0.arguments", "x-message-ttl x-expires x-max-length x-max-priority x-consumer-timeout"), NUMBERS],
  [
    under("queues.0.arguments", "x-overflow x-queue-type x-dead-letter-routing-key x-single-active-consumer"),
    ["classic", "undefined", "reject-publish", "", true, 1],
  ],
  [
    ["queues", "exchanges", "bindings", "policies", "parameters", "permissions"].map((s) => `${s}.0.vhost`),
    [undefined, "unlisted"],
  ],
  [["exchanges.0.type"], ["topic", "Topic", "", undefined, "x-local-random"]],
  [under("bindings.0", "source destination destination_type"), [undefined, "missing", "exchange", "amq.direct"]],
  [["bindings.0.routing_key"], [undefined, null, "", "#"]],
  [inPolicies("priority"), [undefined, ...NUMBERS]],
  [inPolicies("apply-to"), [undefined, null, "all", "queue", "quorum_queues"]],
  [inPolicies("definition"), [undefined, null, {}, [["max-length", 1]]]],
  [inDefinitions(`${LIMITS} consumer-timeout initial-cluster-size target-group-size`), NUMBERS],
  [
    inDefinitions("overflow queue-leader-locator dead-letter-strategy alternate-exchange max-age queue-mode"),
    ["reject-publish", "balanced", "min-masters", "at-least-once", "7D", "lazy", 1],
  ],
  [
    [...inPolicies("pattern"), ...under("permissions.0", "configure read")],
    ["*", "z++", "[]", "(z", "^z{2}", undefined],
  ],
  [under("users.0", "tags password password_hash"), [undefined, "", "monitoring", "not base64!"]],
];

test("check and the broker refuse the same mutations of a valid file", async () => {
  const mutation = fc
    .constantFrom(...MUTATIONS)
    .chain(([paths, values]) => fc.tuple(fc.constantFrom(...paths), fc.constantFrom(...values)));
  const numRuns = Number(process.env.ONCEMQ_MUTATIONS ?? 120);
  const samples = new Map(fc.sample(fc.noBias(mutation), { seed: 17, numRuns }).map((each) => [textOf(each), each]));
  const outcomes = [];
  for (const [path, value] of samples.values()) {
    const text = textOf(changed({ [path]: value }));
    const [findings, imported] = await Promise.all([findingsOf(text), imports(broker, text)]);
    outcomes.push({ path, value, imported, predicted: !predictsRefusal(findings) });
  }
  expect(outcomes.filter(({ imported, predicted }) => imported !== predicted)).toEqual([]);
  expect(new Set(outcomes.map(({ imported }) => imported)).size).toBe(2);
});

test("check and the broker refuse the same patterns", async () => {
  const pieces = [
    "z",
    "z",
    ".",
    "*",
    "+",
    "?",
    "(",
    ")",
    "(?:",
    "[",
    "]",
    "[a-z]",
    "-",
    "a",
    "^",
    "$",
    "|",
    "\\",
    "\\.",
    "{2}",
  ];
  const patterns = fc.array(fc.constantFrom(...pieces), { minLength: 1, maxLength: 5 }).map((each) => each.join(""));
  await broker.management.put(api`vhosts/${vhost}`);
  await broker.management.put(api`users/${vhost}`, { password_hash: "", tags: [] });
  const disagreements = [];
  // A permission is compiled like a policy's pattern, and is much quicker to set.
  for (const read of fc.sample(patterns, { seed: 17, numRuns: Number(process.env.ONCEMQ_MUTATIONS ?? 120) })) {
    const setting = broker.management.put(api`permissions/${vhost}/${vhost}`, { configure: "", write: "", read });
    const accepted = await setting.then(
      () => true,
      () => false,
    );
    if (accepted === (patternFault(read) !== undefined)) disagreements.push({ read, accepted });
  }
  expect(disagreements).toEqual([]);
});
