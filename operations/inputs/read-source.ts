import { extname } from "node:path";
import { inVhost } from "../../topology/definitions.ts";
import { InputError, reading } from "./input-error.ts";
import type { Source, SourceOptions } from "./source.ts";

export function isModule(path: string): boolean {
  return /^\.[cm]?[jt]s$/i.test(extname(path));
}

/** Reads a topology module, a definitions file, standard input ("-") or a management URL. */
export async function readSource(location: string | undefined, options: SourceOptions): Promise<Source> {
  const { live, vhost } = options;
  if (Boolean(live) === (location !== undefined)) {
    throw new InputError('Give one input: a file, "-" for standard input, a management URL, or --live.');
  }
  const source = await open(location, options);
  return vhost === undefined ? source : narrow(source, vhost);
}

async function open(location: string | undefined, options: SourceOptions): Promise<Source> {
  // Any scheme counts, so that a URL's password is never echoed as a file's name.
  if (location === undefined || /^[a-z][a-z\d+.-]+:\/\//i.test(location)) {
    const url = location ?? process.env.RABBITMQ_MANAGEMENT_URL;
    if (!url) throw new InputError('--live needs RABBITMQ_MANAGEMENT_URL, which "oncemq env" prints.');
    return reading("The broker", async () => (await import("./live-broker.ts")).readLiveBroker(url));
  }
  const name = location === "-" ? "standard input" : location;
  return reading(name, async () =>
    isModule(location)
      ? (await import("./topology-module.ts")).readTopologyModule(location, options.brokerVersion)
      : (await import("./definitions-file.ts")).readDefinitionsFile(location, name, options),
  );
}

function narrow({ input, definitions, topologies, ...rest }: Source, vhost: string): Source {
  const objects = inVhost(input.objects, vhost);
  if (objects.vhosts.length === 0) {
    const present = input.objects.vhosts.map(({ name }) => JSON.stringify(name)).join(", ") || "none";
    throw new InputError(`The input has no vhost ${JSON.stringify(vhost)}. It has ${present}.`);
  }
  const users = new Set(objects.permissions.map(({ user }) => user));
  return {
    ...rest,
    input: {
      ...input,
      objects,
      operatorPolicies: input.operatorPolicies?.filter((each) => each.vhost === vhost),
      stack: undefined,
    },
    topologies: topologies?.filter((topology) => topology.vhost === vhost),
    definitions: definitions && {
      ...definitions,
      objects: inVhost(definitions.objects, vhost),
      users: definitions.users.filter(({ name }) => users.has(name)),
      others: definitions.others.filter((other) => (other.vhost ?? vhost) === vhost),
    },
  };
}
