import { delimiter, join } from "node:path";
import { assertClusterReady } from "../../clients/cluster.ts";
import { ADVANCED_CONFIG, enabledPlugins, type RabbitmqConfig, rabbitmqConf } from "../../config/rabbitmq.ts";
import { type Login, url } from "../../base/environment.ts";
import { Management } from "../../clients/management.ts";
import type { PluginChoice } from "../../plugins/choose.ts";
import { installPlugin } from "../../plugins/install.ts";
import { LOOPBACK } from "./ports.ts";
import type { Server } from "../../supervisor/server.ts";
import { cacheDir, type Tools } from "../../supervisor/tools.ts";

export interface RabbitmqSpec {
  nodes: (RabbitmqConfig["ports"] & { distribution: number })[];
  /** A cluster has an epmd of its own, so that the node names of two projects do not clash. */
  epmdPort: number;
  administrator: Login;
  cookie: string;
  plugin?: PluginChoice;
  env?: Record<string, string>;
  extra?: RabbitmqConfig["extra"];
}

export function managementAt(port: number, login: Login): Management {
  return new Management(url("http", { host: LOOPBACK, port }, login), { timeoutMs: 15_000 });
}

export async function rabbitmqServers(root: string, spec: RabbitmqSpec, tools: Tools): Promise<Server[]> {
  const { rabbitmqHome, bin } = tools;
  const { administrator, plugin, extra } = spec;
  const pluginDirs = [join(rabbitmqHome, "plugins")];
  if (plugin) pluginDirs.push(await installPlugin(plugin, { rabbitmqHome, erlangBin: bin, cacheDir: cacheDir() }));
  const nodeName = (index: number): string => `rabbit${index + 1}@localhost`;
  const nodes = spec.nodes.map((_, index) => nodeName(index));

  return spec.nodes.map((ports, index): Server => {
    const name = `rabbitmq-${index + 1}`;
    const dir = join(root, name);
    const management = managementAt(ports.management, administrator);
    return {
      name,
      dir,
      // The wrapper in bin/ would change the directory and HOME, where the cookie is.
      command: [join(rabbitmqHome, "sbin", "rabbitmq-server")],
      env: {
        PATH: [bin, "/usr/bin", "/bin"].join(delimiter),
        // Makes the script exec the Erlang VM, so that the process we started is the broker itself.
        RUNNING_UNDER_SYSTEMD: "true",
        ERL_EPMD_ADDRESS: LOOPBACK,
        ERL_EPMD_PORT: String(spec.epmdPort),
        ERL_FLAGS: "-kernel inet_dist_use_interface {127,0,0,1}",
        ERL_CRASH_DUMP_SECONDS: "0",
        RABBITMQ_NODENAME: nodeName(index),
        RABBITMQ_DIST_PORT: String(ports.distribution),
        RABBITMQ_SCHEDULER_BIND_TYPE: "u",
        RABBITMQ_CONFIG_FILE: join(dir, "rabbitmq.conf"),
        RABBITMQ_ADVANCED_CONFIG_FILE: join(dir, "advanced.config"),
        RABBITMQ_ENABLED_PLUGINS_FILE: join(dir, "enabled_plugins"),
        RABBITMQ_MNESIA_BASE: join(dir, "data"),
        RABBITMQ_LOG_BASE: dir,
        RABBITMQ_PLUGINS_DIR: pluginDirs.join(delimiter),
        ...plugin?.environment,
        ...spec.env,
      },
      files: {
        ".erlang.cookie": spec.cookie,
        "rabbitmq.conf": rabbitmqConf({ bind: LOOPBACK, ports, nodes, administrator, extra }),
        "advanced.config": ADVANCED_CONFIG,
        enabled_plugins: enabledPlugins(plugin?.application),
      },
      probe: () => assertClusterReady(management, 1),
    };
  });
}
