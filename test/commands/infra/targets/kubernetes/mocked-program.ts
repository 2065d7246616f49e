// The process behind runMocked.
import * as pulumi from "@pulumi/pulumi";
import { MockMonitor } from "@pulumi/pulumi/runtime/mocks.js";
import { execa, getOneMessage, sendMessage } from "execa";
import * as components from "../../../../../infra/targets/kubernetes/index.ts";
import { stack } from "../../../../../infra/stack.ts";
import { defineTopology } from "../../../../../topology/index.ts";
import type { Resource, Result, Run } from "./mocks.ts";

const run = (await getOneMessage()) as Run;
const resources: Resource[] = [];
const isSecret = (value: any) => value?.[pulumi.runtime.specialSigKey] === pulumi.runtime.specialSecretSig;
const reveal = (value: unknown) =>
  JSON.parse(JSON.stringify(value), (_key, inner) => (isSecret(inner) ? inner.value : inner));
const short = (urn: string) => urn.replace(/.*(\$|::)(?=[^$]*::)/, "");

// The mocks are not shown a resource's options, so they are read off the request.
const register = MockMonitor.prototype.registerResource;
MockMonitor.prototype.registerResource = function (request: any, callback) {
  const inputs = request.getObject().toJavaScript();
  resources.push({
    type: request.getType(),
    name: request.getName(),
    inputs: reveal(inputs),
    plain: JSON.stringify(inputs, (_key, value) => (isSecret(value) ? undefined : value)),
    options: {
      dependsOn: request.getDependenciesList().map(short),
      ignoreChanges: request.getIgnorechangesList(),
      deletedWith: short(request.getDeletedwith()),
      retainOnDelete: request.getRetainondelete(),
    },
  });
  return register.call(this, request, callback);
};

/** Like the provider: replaces a Job that changed, and waits for workloads. */
async function apply(kubectl: string[], object: any) {
  const { kind, metadata } = object;
  const force = kind === "Job" ? ["--force"] : [];
  await execa({ input: JSON.stringify(object) })`${kubectl} apply --warnings-as-errors ${force} --filename -`;
  const wait = { StatefulSet: ["rollout", "status"], Job: ["wait", "--for=condition=Complete"] }[kind as string];
  if (wait) await execa`${kubectl} ${wait} ${kind}/${metadata.name} --namespace ${metadata.namespace} --timeout 8m`;
}

async function newResource({ type, name, inputs }: pulumi.runtime.MockResourceArgs) {
  if (type.endsWith(":Seed")) return { id: name, state: { result: "a seed that only tests use" } };
  if (run.kubectl && type.startsWith("kubernetes:")) await apply(run.kubectl, reveal(inputs)).catch(fail);
  const before = run.state?.find((resource) => resource.type === type && resource.name === name);
  // Without an id, as in the preview of a new stack, nothing tries to reach a broker.
  return { id: run.kubectl && name, state: before?.options.ignoreChanges.length ? before.inputs : inputs };
}

async function finish(result: Partial<Result>): Promise<never> {
  await sendMessage({ resources, ...result } as object);
  // Pulumi's own listener would complain of the promises that an error left pending.
  process.removeAllListeners("exit").exit();
}

const fail = (error: Error) => finish({ error: error.message });
process.on("unhandledRejection", fail);

await pulumi.runtime.setMocks({ newResource, call: () => ({}) }, "oncemq", "test", !run.kubectl, "organization");
const config = Object.entries(run.config ?? {});
pulumi.runtime.setAllConfig(
  Object.fromEntries(config.map(([key, value]) => [key, typeof value === "string" ? value : JSON.stringify(value)])),
  ["oncemq:passwords"],
);

try {
  const { component, topology } = run;
  if (component) new components[component.type](component.name, component.args as never);
  const outputs = topology ? await stack(defineTopology(topology as never))() : {};
  const resolved = await (pulumi.output(outputs) as any).promise();
  await pulumi.runtime.waitForRPCs();
  // A resource whose options threw counts as done a moment before its error is reported.
  await new Promise(setImmediate);
  await finish({ outputs: resolved });
} catch (error) {
  await fail(error as Error);
}
