import fc from "fast-check";
import { afterAll, beforeAll, expect, test } from "vitest";
import { privateBroker } from "../../../support/servers.ts";
import { findingsOf, imports, predictsRefusal, textOf } from "./import.ts";

let broker: Awaited<ReturnType<typeof privateBroker>>;
beforeAll(async () => {
  const plugins = "rabbitmq_management,rabbitmq_prometheus,rabbitmq_shovel,rabbitmq_federation";
  broker = await privateBroker({ plugin: "none", env: { RABBITMQ_ENABLED_PLUGINS: plugins } });
});
afterAll(() => broker.remove());

/** Without a host, a URI names the broker itself. */
const URI = "amqp://";
const ends = { "src-uri": URI, "dest-uri": URI };
const VALID: [string, object][] = [
  ["shovel", { ...ends, "src-queue": "a", "dest-queue": "b" }],
  ["shovel", { ...ends, "src-protocol": "local", "src-exchange": "amq.direct", "dest-protocol": "local" }],
  ["shovel", { ...ends, "src-queue": "a", "src-delete-after": 5 }],
  ["federation-upstream", { uri: URI }],
  ["federation-upstream-set", { upstream: "other" }],
];
const FIELDS = `uri upstream src-uri dest-uri src-queue src-exchange dest-exchange src-address ack-mode delete-after
  src-delete-after prefetch-count src-prefetch-count reconnect-delay add-forward-headers trust-user-id queue-type
  max-hops dest-queue-args src-protocol src_queue`.split(/\s+/);
const VALUES = [undefined, 5, "5", true, "no-ack", "quorum", "never", "queue-length", "localhost", [URI], {}];

const fileWith = (component: string, value: object) =>
  textOf({
    parameters: [{ vhost: "/", name: "link", component, value: component.endsWith("set") ? [value] : value }],
  });

test("check and the broker refuse the same shovels and federation upstreams", async () => {
  const mutation = fc.tuple(fc.constantFrom(...VALID), fc.constantFrom(...FIELDS), fc.constantFrom(...VALUES));
  const numRuns = Number(process.env.ONCEMQ_MUTATIONS ?? 200);
  const mutated = fc
    .sample(fc.noBias(mutation), { seed: 17, numRuns })
    .map(([[component, value], field, to]) => fileWith(component, { ...value, [field]: to }));
  const outcomes = [];
  for (const text of new Set([...VALID.map((each) => fileWith(...each)), ...mutated])) {
    outcomes.push({ text, imported: await imports(broker, text), predicted: !predictsRefusal(await findingsOf(text)) });
  }
  expect(outcomes.filter(({ imported, predicted }) => imported !== predicted)).toEqual([]);
  expect(new Set(outcomes.map(({ imported }) => imported)).size).toBe(2);
});

test("a finding does not show a URI", async () => {
  const findings = await findingsOf(fileWith("federation-upstream", { uri: "ops:hunter2@localhost" }));
  expect(findings).toMatchObject([{ rule: "import-refused", message: expect.stringContaining('bad "uri"') }]);
  expect(JSON.stringify(findings)).not.toContain("hunter2");
});
