import type { Login } from "../base/environment.ts";

export interface RabbitmqConfig {
  /** The address that every listener binds. */
  bind: string;
  ports: { amqp: number; management: number; prometheus: number };
  /** The Erlang names of all nodes, this one among them. */
  nodes: string[];
  /** Takes the place of the `guest` account at first boot. Leave it out to supply `administratorConf` apart. */
  administrator?: Login;
  /** Further keys of rabbitmq.conf. */
  extra?: Record<string, string | number | boolean>;
}

export function rabbitmqConf({ bind, ports, nodes, administrator, extra }: RabbitmqConfig): string {
  const settings = {
    "listeners.tcp.1": `${bind}:${ports.amqp}`,
    "management.tcp.ip": bind,
    "management.tcp.port": ports.management,
    "prometheus.tcp.ip": bind,
    "prometheus.tcp.port": ports.prometheus,
    "log.console": true,
    "log.console.use_colors": "off",
    "log.file": false,
    "cluster_formation.peer_discovery_backend": "classic_config",
    ...Object.fromEntries(nodes.map((node, i) => [`cluster_formation.classic_config.nodes.${i + 1}`, node])),
    "cluster_formation.target_cluster_size_hint": nodes.length,
    // A node that gives up on its peers forms a cluster of its own, for good.
    "cluster_formation.discovery_retry_limit": 600,
    // Matters on Mnesia only. With two nodes, losing either would pause the other.
    cluster_partition_handling: nodes.length > 2 ? "pause_minority" : "autoheal",
    ...extra,
  };
  return lines(settings) + (administrator ? administratorConf(administrator) : "");
}

export function administratorConf({ user, password }: Login): string {
  return lines({ default_user: user, default_pass: password });
}

/**
 * advanced.config, for the one setting that rabbitmq.conf has no key for: a retry whose work queue was down is
 * forwarded again after this long, which is three minutes by default.
 */
export const ADVANCED_CONFIG = "[{rabbit, [{dead_letter_worker_publisher_confirm_timeout, 5000}]}].\n";

export function enabledPlugins(deduplication: string | undefined): string {
  return `[${["rabbitmq_management", "rabbitmq_prometheus", deduplication].filter(Boolean).join(", ")}].\n`;
}

function lines(settings: Record<string, string | number | boolean>): string {
  return Object.entries(settings)
    .map(([key, value]) => {
      // The format has no escape for these. The value is not echoed, as it may be a password.
      if (/[#'\p{Cc}]/u.test(`${key}${value}`)) {
        throw new Error(`The rabbitmq.conf key ${JSON.stringify(key)} cannot hold #, ' or a control character.`);
      }
      return `${key} = ${value}\n`;
    })
    .join("");
}
