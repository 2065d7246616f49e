import { show } from "../finding.ts";
import type { Rule } from "../rule.ts";

/** Passwords that servers ship with or that tutorials use. A password equal to its user's name counts too. */
export const WELL_KNOWN_PASSWORDS = ["", "guest", "admin", "root", "password", "changeme", "secret", "rabbitmq"];

export const evenClusterSize: Rule = {
  name: "even-cluster-size",
  severity: "warning",
  description: "An even number of RabbitMQ nodes survives no more failures than one node fewer.",
  *stack(_, { description: { nodes } }) {
    if (nodes === undefined || nodes % 2 === 1) return;
    yield {
      name: "RabbitMQ",
      message: `has ${nodes} nodes, so an even split leaves no majority and stops every quorum queue. Run ${nodes - 1} or ${nodes + 1}.`,
    };
  },
};

export const tooFewSentinels: Rule = {
  name: "too-few-sentinels",
  severity: "warning",
  description: "With fewer than three Sentinels, Redis cannot fail over once one of them is lost.",
  *stack({ sentinels }) {
    if (sentinels === undefined || sentinels >= 3) return;
    yield {
      name: "Redis",
      message: `has ${sentinels} Sentinel${sentinels === 1 ? "" : "s"}, so losing one leaves no majority to replace a failed primary. Run three or more.`,
    };
  },
};

export const redisEviction: Rule = {
  name: "redis-eviction",
  severity: "error",
  description: "A Redis that evicts keys forgets which messages were handled, and they are handled again.",
  *stack({ redisEvictionPolicy: policy }) {
    if (policy === undefined || policy.toLowerCase() === "noeviction") return;
    yield {
      name: "Redis",
      message: `has maxmemory-policy ${show(policy)}, so when memory is short it forgets handled messages and lets their repeats through. Use "noeviction".`,
    };
  },
};

export const floatingImageTag: Rule = {
  name: "floating-image-tag",
  severity: "warning",
  description: "An image without a digest or a full version in its tag can change whenever a pod restarts.",
  *stack({ images = [] }) {
    for (const image of new Set(images)) {
      // A colon before the last slash belongs to the registry's port.
      const tag = /:([^:/]+)$/.exec(image)?.[1] ?? "";
      if (image.includes("@") || /\d+\.\d+\.\d+/.test(tag)) continue;
      yield {
        name: image,
        message: `is an image with ${tag ? `the floating tag ${show(tag)}` : "no tag"}, so a restarted pod can run another version than its peers. Name a full version or a digest.`,
      };
    }
  },
};

export const defaultCredentials: Rule = {
  name: "default-credentials",
  severity: "warning",
  description:
    "A user has an empty or well-known password, or is RabbitMQ's `guest` with a password that cannot be read.",
  *stack({ credentials = [] }) {
    for (const { server, user, password } of credentials) {
      const name = `${server} user ${user}`;
      if (password === undefined) {
        if (user !== "guest") continue;
        yield {
          name,
          message: "is the default account, which anyone tries first. Replace it with a user of your own.",
        };
      } else if (password === user || WELL_KNOWN_PASSWORDS.includes(password)) {
        yield {
          name,
          message: "has an empty or well-known password, so anyone who reaches the port can log in. Generate one.",
        };
      }
    }
  },
};
