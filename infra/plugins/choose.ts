import { z } from "zod";
import { PLUGINS } from "../../policies/plugins.ts";
import { archiveOf, checkRelease, compareVersions, defaultsFor } from "./releases.ts";

const store = z.enum(["khepri", "mnesia"]);

const community = z.strictObject({
  /** Default 0.7.3, or 0.8.0 on RabbitMQ 4.3. */
  release: z.string().optional(),
  /** Stands in for GitHub's `releases/download` address, or names the .zip itself. */
  mirror: z
    .url({ protocol: /^https?$/ })
    .refine(
      (url) => !/^[^/]*\/\/[^/]*@/.test(url),
      "must not hold a user or password, which would be stored as plain text",
    )
    .optional(),
  /** A local archive, or a folder of .ez files or application folders. Nothing is downloaded. */
  path: z.string().min(1).optional(),
  /** Replaces the recorded checksum of the archive. */
  sha256: z
    .string()
    .regex(/^[0-9a-f]{64}$/i, "must be 64 hexadecimal digits")
    .optional(),
});

/** The fields of `oncemq:rabbitmq` that choose the deduplication plugin, on every target that we provision. */
export const pluginSettings = {
  plugin: z.enum(["bundled", "community"]).optional(),
  /** RabbitMQ's metadata store. Default: khepri, or mnesia for the community plugin. */
  store: store.optional(),
  community: community.optional(),
};

export type Store = z.infer<typeof store>;

interface Choice {
  /** The name for enabled_plugins. */
  application: string;
  store: Store;
  /** Variables that the broker must be started with. */
  environment: Record<string, string>;
}

export interface BundledChoice extends Choice {
  kind: "bundled";
}

export interface CommunityChoice extends Choice {
  kind: "community";
  release: string;
  url: string;
  /** Undefined only beside a `path`, for an archive that has no recorded checksum. */
  sha256: string | undefined;
  path?: string;
}

export type PluginChoice = BundledChoice | CommunityChoice;

interface Request {
  /** Each target has its own default, so it must say. */
  plugin: PluginChoice["kind"];
  store?: Store;
  community?: z.infer<typeof community>;
  brokerVersion: string;
  nodes: number;
}

/** The variables that make RabbitMQ 4.2 start on this metadata store. */
export function storeEnvironment(store: Store): Record<string, string> {
  return store === "mnesia" ? { RABBITMQ_FEATURE_FLAGS: "-khepri_db" } : {};
}

/** What to install and how to start the broker. Throws for a combination that is known to be broken. */
export function choosePlugin(request: Request): PluginChoice {
  const version = /^\d+\.\d+(\.\d+)?/.exec(request.brokerVersion)?.[0];
  if (!version) throw new Error(`Cannot read the RabbitMQ version "${request.brokerVersion}". Write it like 4.2.5.`);
  return request.plugin === "community" ? chooseCommunity(request, version) : chooseBundled(request, version);
}

function chooseBundled({ store = "khepri", community }: Request, version: string): BundledChoice {
  const { application, series } = PLUGINS.bundled;
  if (!series.some((tested) => compareVersions(version, tested) === 0)) {
    throw new Error(
      `The bundled plugin cannot run on RabbitMQ ${version}: it is built on internals that change between series, ` +
        `and is tested on ${series.join(" and ")} only. Use one of those.`,
    );
  }
  if (store === "mnesia" && compareVersions(version, "4.3") >= 0) {
    throw new Error(`RabbitMQ ${version} has no Mnesia store. Set store: khepri, or use RabbitMQ 4.2.`);
  }
  if (community && Object.keys(community).length > 0) {
    throw new Error(
      `The "community" settings would be ignored, because the plugin is "bundled". ` +
        `Set plugin: community, or remove them.`,
    );
  }
  return { kind: "bundled", application, store, environment: storeEnvironment(store) };
}

function chooseCommunity(request: Request, version: string): CommunityChoice {
  const defaults = defaultsFor(version);
  const { store = defaults.store, community = {}, nodes } = request;
  const { release = defaults.release, mirror, path } = community;
  checkRelease(release, { version, store, nodes });
  const archive = archiveOf(release, version, mirror);
  const sha256 = community.sha256?.toLowerCase() ?? archive.sha256;
  if (!sha256 && !path) {
    throw new Error(
      `No checksum is recorded for the community plugin ${release} on RabbitMQ ${version}, so its download cannot ` +
        `be checked. Set community.sha256, or use release 0.7.3 on RabbitMQ 4.2.`,
    );
  }
  return {
    kind: "community",
    application: PLUGINS.community.application,
    store,
    environment: communityEnvironment(store, version),
    release,
    url: archive.url,
    sha256,
    ...(path && { path }),
  };
}

/** Mnesia is the default before 4.2, and "+flag" and "-flag" fail the first boot before 4.1. */
function communityEnvironment(store: Store, version: string): Record<string, string> {
  if (compareVersions(version, "4.2") >= 0) return storeEnvironment(store);
  if (store === "mnesia") return {};
  if (compareVersions(version, "4.1") >= 0) return { RABBITMQ_FEATURE_FLAGS: "+khepri_db" };
  throw new Error(
    `oncemq cannot start RabbitMQ ${version} on Khepri. Set store: mnesia, or use RabbitMQ 4.1 or later.`,
  );
}
