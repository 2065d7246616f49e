import { choosePlugin, type PluginChoice, type Store } from "../../../plugins/choose.ts";
import { compareVersions } from "../../../plugins/releases.ts";
import { IMAGES, versionInTag } from "../images.ts";
import { shippedFiles } from "../objects.ts";
import type { RabbitmqSettings } from "../settings.ts";

export const RABBITMQ_HOME = "/opt/rabbitmq";
export const DATA_PATH = "/var/lib/rabbitmq";
/** Filled by the init container, each time that a pod starts. */
export const PLUGINS_PATH = "/opt/oncemq/plugins";
/** The official image has files of its own here, among them one that lets `guest` in. The ConfigMap hides them. */
export const ETC_PATH = "/etc/rabbitmq";

/** On a broker's pod: its `BrokerSetup`, as JSON. */
export const BROKER_ANNOTATION = "oncemq/broker";

export const UPGRADE_ORDER =
  'A running stack takes these steps in order, each with an "up" of its own on RabbitMQ 4.2: ' +
  "1. `plugin: bundled` with `store: mnesia`. 2. `store: khepri`. 3. An `image` of RabbitMQ 4.3.";

export interface BrokerSetup {
  plugin: PluginChoice["kind"];
  store: Store;
  version: string;
}

export function setupOf(settings: RabbitmqSettings): BrokerSetup {
  const { kind, store } = pluginOf(settings);
  return { plugin: kind, store, version: brokerVersion(settings) };
}

function brokerVersion({ version, image = IMAGES.rabbitmq }: RabbitmqSettings): string {
  const found = version ?? versionInTag(image);
  if (found) return found;
  throw new Error(
    `The tag of ${image} does not tell RabbitMQ's version, on which the choice of plugin depends. Set \`version\`.`,
  );
}

export function pluginOf(settings: RabbitmqSettings): PluginChoice {
  const { plugin = "community", store, nodes, pluginInImage } = settings;
  // A path tells choosePlugin that there is no download, and so no checksum to insist on.
  const local = plugin === "community" && pluginInImage && { path: `${RABBITMQ_HOME}/plugins` };
  const community = local ? { ...settings.community, ...local } : settings.community;
  const version = brokerVersion(settings);
  try {
    return choosePlugin({ plugin, store, community, nodes, brokerVersion: version });
  } catch (cause) {
    const mayBeUpgrade = store === "khepri" || compareVersions(version, "4.3") === 0;
    throw mayBeUpgrade ? new Error(`${(cause as Error).message} ${UPGRADE_ORDER}`, { cause }) : cause;
  }
}

/** The files for the ConfigMap, and what the init container runs to put the plugin in `PLUGINS_PATH`. */
export function pluginInstaller(plugin: PluginChoice): { files: Record<string, string>; command: string[] } {
  if (plugin.kind === "bundled") {
    return {
      files: shippedFiles("infra", "plugins", "bundled"),
      command: ["sh", `${ETC_PATH}/build`, RABBITMQ_HOME, PLUGINS_PATH],
    };
  }
  return {
    files: {
      ...shippedFiles("infra", "targets", "kubernetes", "rabbitmq", "scripts"),
      // A file, not an argument: a pod that is stuck on a wrong URL is not replaced, but it does see a changed file.
      source: `${new URL(plugin.url).href}\n${plugin.sha256}\n`,
    },
    command: ["escript", `${ETC_PATH}/download.escript`, `${ETC_PATH}/source`, DATA_PATH, PLUGINS_PATH],
  };
}
