/** The providers behind `DynamicResource`. Pulumi state refers to this file and to the names in it. */
import { randomBytes } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { rememberChoice } from "./pulumi/choices.ts";
import { converge } from "./pulumi/converge.ts";
import type { ProviderName } from "./pulumi/dynamic.ts";
import { localProviders } from "./targets/local/providers.ts";

const Seed = converge<{ fixed: Record<string, string> }, string>({
  refuse({ fixed: before }, { fixed: after }) {
    const changed = Object.keys({ ...before, ...after }).find((name) => !isDeepStrictEqual(before[name], after[name]));
    if (changed === undefined) return undefined;
    return (
      `The password "${changed}" cannot be changed: the running servers would keep the old one and lock Pulumi out. ` +
      "Put oncemq:passwords back as it was. The apps' passwords can be changed."
    );
  },
  apply: (_spec, seed) =>
    seed ?? rememberChoice<string>("seed", (earlier) => earlier ?? randomBytes(32).toString("hex")),
});

export const providers = { Seed, ...localProviders } satisfies Record<ProviderName, unknown>;
