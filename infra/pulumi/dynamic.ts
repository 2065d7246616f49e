import * as pulumi from "@pulumi/pulumi";

/** The providers in providers.ts. Each name is also the last part of a stored resource type. */
export type ProviderName = "Seed" | "Ports" | "Servers" | "Database";

/**
 * A resource whose provider is in providers.ts. Pulumi's own `dynamic.Resource` would store the provider's code in
 * the state, and run that old code for a later delete. This class stores only a stub that loads the installed release.
 */
export class DynamicResource<Outputs> extends pulumi.CustomResource {
  declare readonly result: pulumi.Output<Outputs>;

  constructor(
    type: ProviderName,
    name: string,
    /** Stored encrypted. */
    spec: pulumi.Input<object>,
    opts: pulumi.CustomResourceOptions = {},
  ) {
    const stub =
      'const { load } = require("node:module").createRequire(process.cwd() + "/")("oncemq/load");' +
      'exports.handler = () => Object.fromEntries(["diff", "create", "update", "delete"].map((method) => ' +
      `[method, async (...args) => (await load("infra/providers")).providers.${type}[method](...args)]));`;
    super(
      `pulumi-nodejs:dynamic/oncemq:${type}`,
      name,
      { __provider: stub, spec: pulumi.secret(spec), result: undefined },
      pulumi.mergeOptions(opts, { additionalSecretOutputs: ["spec"] }),
    );
  }
}
