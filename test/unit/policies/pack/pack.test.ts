// The pack's reading of resources. test/servers/policies/engine.test.ts runs it under the engine.
import { unknownCheckingProxy, unknownStringValue as UNKNOWN } from "@pulumi/policy/proxy.js";
import { expect, test } from "vitest";
import { crossGuardPolicies } from "../../../../policies/index.ts";

function resource(kind: string, name: string, props: object, rest: object = {}) {
  const type = kind.includes(":") ? kind : `rabbitmq:index/${kind[0]!.toLowerCase()}${kind.slice(1)}:${kind}`;
  return { type, name, urn: name, props: unknownCheckingProxy({ name, ...props }), propertyDependencies: {}, ...rest };
}

function judge(resources: object[], defaults?: Parameters<typeof crossGuardPolicies>[0]) {
  const reports: string[] = [];
  for (const policy of crossGuardPolicies(defaults) as any[]) {
    policy.validateStack?.({ resources }, (message: string) => reports.push(message));
  }
  return reports;
}
const starts = (...prefixes: string[]) => prefixes.map((each) => expect.stringMatching(new RegExp(`^${each}`)));

const durable = (args: object) => ({ settings: { durable: true, argumentsJson: JSON.stringify(args) } });
const wrongType = durable({ "x-queue-type": "quorum", "x-message-deduplication": true, "x-delivery-limit": -1 });
const vhost = resource("VHost", "shop", {});
const inVhost = { propertyDependencies: { vhost: [vhost] } };

test("the provider's defaults apply, and it sends a policy's values as text", () => {
  const policy = { pattern: "^none", definition: { "max-length": "9", "x-message-deduplication": true } };
  expect(judge([resource("Queue", "q", { settings: {} }), resource("Policy", "p", { policy })])).toEqual(
    starts('error dedup-value-boolean: Policy "p"', 'warning transient-object: Queue "q" in vhost "/"'),
  );
});

test("a raw resource is judged under the name that it refers to, and still counts as unchecked", () => {
  expect(judge([vhost, resource("Queue", "q", { vhost: UNKNOWN, ...wrongType }, inVhost)])).toEqual(
    starts('error dedup-queue-type: Queue "q" in vhost "shop"', 'warning unchecked: .* as if its vhost is "shop"'),
  );
});

test("nothing follows from an absence while a name is unknown", () => {
  const resources = [
    resource("Exchange", "x", { name: UNKNOWN, settings: { type: "fanout", durable: true } }),
    resource("Queue", "q", durable({ "x-dead-letter-exchange": "dead" })),
  ];
  const unchecked = [
    'warning unchecked: Queue "q" .* all the exchanges',
    'warning unchecked: Exchange "x" .* its name',
  ];
  expect(judge(resources)).toEqual(starts(...unchecked));
  const waivers = [{ rule: "unchecked", name: "x", reason: "Its name is generated." }];
  expect(judge(resources, { waivers })).toEqual(starts(unchecked[0]!));
});

test("a component's children have its broker and settings, and a raw policy's effect on them is seen", () => {
  const children = (props: object) => {
    const parent = resource("oncemq:index:Topology", "topology", props);
    const settings = durable({ "x-message-deduplication": true });
    return [
      vhost,
      resource("Queue", "q", { vhost: UNKNOWN, ...settings }, { parent, ...inVhost }),
      resource("Policy", "p", { vhost: "shop", policy: { pattern: "", definition: { "consumer-timeout": "9" } } }),
    ];
  };
  expect(judge(children({}))).toEqual(starts('error dedup-queue-policy: Queue "q" in vhost "shop"'));
  expect(judge(children({ broker: { plugin: "bundled" } }))).toEqual([]);
  expect(judge(children({ rules: { severity: { "dedup-queue-policy": "off", theirs: "off" } } }))).toEqual([]);
});

test("two brokers do not see each other's objects", () => {
  const at = (endpoint: string) => ({ provider: { props: { endpoint } } });
  const exchange = (endpoint: string) =>
    resource("Exchange", "x", { settings: { type: "fanout", durable: true } }, at(endpoint));
  const binding = { source: "x", destination: "amq.topic", destinationType: "exchange" };
  expect(judge([exchange("a"), resource("Binding", "b", binding, at("a"))])).toEqual([]);
  expect(judge([exchange("b"), resource("Binding", "b", binding, at("a"))])).toEqual(
    starts("error binding-target-exists"),
  );
});

test("a team's own pack runs its rules", () => {
  const custom = [{ name: "ours", severity: "error", description: "Ours.", queue: () => "is not ours." } as const];
  expect(judge([resource("Queue", "q", durable({}))], { custom })).toEqual([
    'error ours: Queue "q" in vhost "/" is not ours.',
  ]);
});
