import type { Policies, PolicyResource, ResourceValidationPolicy, StackValidationPolicy } from "@pulumi/policy";
import { parseOrExplain } from "../../topology/problems.ts";
import { cached, groupBy } from "../collections.ts";
import { formatFinding, type Severity } from "../finding.ts";
import { type BrokerDescription, brokerSchema } from "../input.ts";
import { rules } from "../rules/index.ts";
import { type Settings, settingsSchema } from "../settings.ts";
import { ifKnown } from "../unknown.ts";
import { type Declared, judge, judgeAlone, type Scope, type Violation } from "./judge.ts";
import { referencedNames } from "./references.ts";
import { declaration, readable } from "./resources.ts";

const TOPOLOGY = "oncemq:index:Topology";
const configSchema = settingsSchema.extend({ broker: brokerSchema.optional() });

/**
 * The rules as the policies of a CrossGuard pack. `defaults` govern the resources outside any Topology component,
 * together with the configuration of the policy "settings". Custom rules run on all resources.
 */
export function crossGuardPolicies(defaults: Settings & { broker?: BrokerDescription } = {}): Policies {
  const { broker, ...settings } = defaults;
  const outside: Scope = { broker, settings };
  // A stack policy is shown outputs, of which a preview knows less, so each resource's inputs are kept for it.
  const inputs = new Map<string, object>();
  const reported = new Set<string>();
  const identity = ({ urn, finding }: Violation): string => `${urn} ${finding.message}`;

  const reporter = (severity: Severity): ResourceValidationPolicy & StackValidationPolicy => ({
    name: `${severity}s`,
    description:
      severity === "error"
        ? "Messages would be lost or repeated, or the broker would refuse this."
        : "Advice on RabbitMQ.",
    enforcementLevel: severity === "error" ? "mandatory" : "advisory",
    // What is wrong in a resource by itself is reported at once, which also stops an update that skips its preview.
    validateResource({ type, name, urn, props }, report) {
      inputs.set(urn, props);
      const declared = severity === "error" && !urn.includes(`${TOPOLOGY}$`) && declaration(type, name, props);
      for (const violation of declared ? judgeAlone({ ...declared, urn }, outside) : []) {
        reported.add(identity(violation));
        report(formatFinding(violation.finding));
      }
    },
    validateStack({ resources }, report) {
      for (const violation of judgeStack(resources, inputs, outside)) {
        if (violation.finding.severity !== severity || reported.has(identity(violation))) continue;
        report(formatFinding(violation.finding), violation.urn);
      }
    },
  });

  return [
    {
      name: "settings",
      description: "Holds the broker's description, severities and waivers for resources outside a Topology component.",
      configSchema: {
        properties: { broker: { type: "object" }, severity: { type: "object" }, waivers: { type: "array" } },
      },
      validateResource(args) {
        const config = parseOrExplain(configSchema, args.getConfig(), "policy pack configuration");
        outside.broker = config.broker ?? broker;
        outside.settings = {
          custom: settings.custom,
          severity: { ...settings.severity, ...config.severity },
          waivers: [...(settings.waivers ?? []), ...config.waivers],
        };
      },
    },
    reporter("error"),
    reporter("warning"),
  ];
}

function judgeStack(resources: PolicyResource[], inputs: Map<string, object>, outside: Scope): Violation[] {
  const propsOf = ({ urn, props }: PolicyResource): object => inputs.get(urn) ?? props;
  const scopes = new Map<string, Scope>();
  const declared = resources.flatMap((resource): (Declared & { scope: Scope; endpoint: string })[] => {
    const component = topologyOf(resource);
    // A Topology component passes its children's names on as they are.
    const references = { names: referencedNames(resource, propsOf), certain: component !== undefined };
    const found = declaration(resource.type, resource.name, propsOf(resource), references);
    if (!found) return [];
    const scope = component
      ? cached(scopes, component.urn, () => componentScope(propsOf(component), outside))
      : outside;
    const provider = readable(resource.provider?.props) as { endpoint?: string } | undefined;
    return [{ ...found, urn: resource.urn, scope, endpoint: ifKnown(() => provider?.endpoint) ?? "" }];
  });

  const results = [...groupBy(declared, ({ endpoint }) => endpoint).values()].flatMap((all) =>
    [...new Set(all.map(({ scope }) => scope))].map((scope) => {
      const own = all.filter((each) => each.scope === scope);
      return { scope, violations: judge(own, all, scope) };
    }),
  );
  // A component reports its own unused waivers. One of the pack's is unused when no broker has a use for it.
  const unused = results
    .filter(({ scope }) => scope === outside)
    .map(({ violations }) => violations.filter(({ urn }) => !urn));
  const isEverywhere = ({ finding }: Violation): boolean =>
    unused.every((others) => others.some((other) => other.finding.message === finding.message));
  return [
    ...results.flatMap(({ violations }) => violations.filter(({ urn }) => urn)),
    ...(unused[0] ?? []).filter(isEverywhere),
  ];
}

function topologyOf({ parent }: PolicyResource): PolicyResource | undefined {
  return !parent || parent.type === TOPOLOGY ? parent : topologyOf(parent);
}

/** A component's settings may name custom rules that only its program has. */
function componentScope(props: object, { settings: { custom = [] } }: Scope): Scope {
  const inputs = readable(props) as { broker?: unknown; rules?: unknown };
  const { severity, waivers } = settingsSchema.parse(ifKnown(() => structuredClone(inputs.rules)) ?? {});
  const names = new Set([...rules, ...custom].map(({ name }) => name));
  const broker = ifKnown(() => inputs.broker) ?? {};
  const knownFacts = Object.keys(broker).map((key) => [key, ifKnown(() => (broker as Record<string, unknown>)[key])]);
  return {
    broker: brokerSchema.parse(Object.fromEntries(knownFacts)),
    settings: {
      custom,
      severity: Object.fromEntries(Object.entries(severity).filter(([name]) => names.has(name))),
      waivers: waivers.filter(({ rule }) => names.has(rule)),
    },
  };
}
