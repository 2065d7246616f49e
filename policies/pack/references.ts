import type { PolicyResource } from "@pulumi/policy";
import { ifKnown } from "../unknown.ts";
import { readable } from "./resources.ts";

/** The inputs that name another broker object, and the types of resource that declare one. */
const TARGETS = {
  vhost: ["rabbitmq:index/vHost:VHost"],
  source: ["rabbitmq:index/exchange:Exchange"],
  destination: ["rabbitmq:index/exchange:Exchange", "rabbitmq:index/queue:Queue"],
};

/**
 * While a provider's endpoint is unknown, so is every output of its resources, even a name that the program spells out.
 * For each unknown input that depends on one resource of the right type, this gives the name that resource was given.
 */
export function referencedNames(
  resource: PolicyResource,
  inputsOf: (resource: PolicyResource) => object,
): Record<string, string> {
  const read = (each: PolicyResource, key: string, fallback: string): string | undefined =>
    ifKnown(() => (readable(inputsOf(each)) as Record<string, string | undefined>)[key] ?? fallback);
  return Object.fromEntries(
    Object.entries(TARGETS).flatMap(([key, types]) => {
      const [target, ...others] = resource.propertyDependencies[key] ?? [];
      if (!target || others.length > 0 || !types.includes(target.type)) return [];
      const name = read(resource, key, "") === undefined ? read(target, "name", target.name) : undefined;
      return name === undefined ? [] : [[key, name]];
    }),
  );
}
