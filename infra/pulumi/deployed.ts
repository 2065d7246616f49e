import * as pulumi from "@pulumi/pulumi";
import type { Arguments, Binding } from "../../topology/broker-objects.ts";
import { sentArguments, sentPolicyDefinition, type WithArguments } from "../../topology/provider-values.ts";
import { NO_STATE_VARIABLE } from "./choices.ts";
import { hasUnknown } from "./converge.ts";
import { retry } from "../base/wait.ts";
import type { Deployed } from "../change/change.ts";

/** The outputs of a queue, an exchange, a binding, a policy, a user or a vhost. Each has some of these. */
interface Recorded extends WithArguments {
  name: string;
  vhost: string;
  settings: WithArguments & { type: string; durable?: boolean; autoDelete?: boolean };
  source: string;
  destination: string;
  destinationType: Binding["destination_type"];
  routingKey?: string | null;
  policy: { pattern: string; applyTo: string; priority: number; definition: Arguments };
}

const CHILD = /oncemq:index:Topology\$rabbitmq:index\/\w+:(\w+)::(.*)$/s;

type State = Deployed & { users: string[] };

type Resources = Record<string, { outputs: Recorded }>;

/** The `pulumi` provider, which is built into the engine and can read a stack's state. */
class EngineProvider extends pulumi.ProviderResource {}

/**
 * Returns a function that reads one topology component's objects from the stack's state. Pulumi compares the program
 * with the state, so only the state tells which objects an update will delete, even after a failed update.
 */
export function stateReader(name: string, parent: pulumi.Resource): pulumi.Output<() => Promise<State>> {
  const provider = new EngineProvider("pulumi", name, {}, { parent });
  return provider.id.apply((id) => async () => {
    // The engine crashes when it reads a stack that has no state yet. Until then the provider's id is unknown.
    if (hasUnknown(id) || process.env[NO_STATE_VARIABLE]) return objectsOf({}, name);
    const stackName = [pulumi.getOrganization(), pulumi.getProject(), pulumi.getStack()].join("/");
    // The engine may be rewriting the state file at this moment.
    const { outputs = {} } = (await retry(
      () => pulumi.runtime.invoke("pulumi:pulumi:readStackResourceOutputs", { stackName }, { provider }),
      { timeoutMs: 5000 },
    )) as { outputs?: Resources };
    return objectsOf(outputs, name);
  });
}

function objectsOf(resources: Resources, component: string): State {
  const ofType = (wanted: string): Recorded[] =>
    Object.entries(resources).flatMap(([urn, { outputs }]) => {
      const [, type, name] = CHILD.exec(urn) ?? [];
      return type === wanted && name?.startsWith(`${component}/`) ? [outputs] : [];
    });
  const common = ({ vhost, name, settings }: Recorded): Deployed["queues"][number] => ({
    vhost,
    name,
    durable: settings.durable ?? false,
    auto_delete: settings.autoDelete ?? false,
    arguments: sentArguments(settings),
  });
  return {
    vhosts: ofType("VHost").map(({ name }) => ({ name })),
    users: ofType("User").map(({ name }) => name),
    queues: ofType("Queue").map(common),
    exchanges: ofType("Exchange").map((each) => ({ ...common(each), type: each.settings.type })),
    bindings: ofType("Binding").map((each) => ({
      vhost: each.vhost,
      source: each.source,
      destination: each.destination,
      destination_type: each.destinationType,
      routing_key: each.routingKey ?? "",
      arguments: sentArguments(each),
    })),
    policies: ofType("Policy").map(({ vhost, name, policy: { pattern, applyTo, priority, definition } }) => ({
      vhost,
      name,
      pattern,
      "apply-to": applyTo,
      priority,
      definition: sentPolicyDefinition(definition),
    })),
  };
}
