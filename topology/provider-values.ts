// How Pulumi's RabbitMQ provider turns a resource's inputs into what it sends to the broker.
import type { Arguments } from "./broker-objects.ts";

/** `arguments` holds only strings. `argumentsJson` keeps the values' types. */
export interface WithArguments {
  arguments?: Arguments | null;
  argumentsJson?: string | null;
}

/** The arguments as the broker receives them. `toStrings` is for `arguments` that the provider has not converted yet. */
export function sentArguments(inputs: WithArguments, toStrings = (args: Arguments): Arguments => args): Arguments {
  const { arguments: strings, argumentsJson } = inputs;
  return argumentsJson ? ((JSON.parse(argumentsJson) as Arguments | null) ?? {}) : toStrings(strings ?? {});
}

/** The provider sends a policy's values as strings, except those that read as whole numbers. */
export function sentPolicyValue(value: unknown): string | number {
  return /^[+-]?\d+$/.test(String(value)) ? Number(value) : String(value);
}

export function sentPolicyDefinition(definition: Arguments): Arguments {
  return Object.fromEntries(Object.entries(definition).map(([key, value]) => [key, sentPolicyValue(value)]));
}
