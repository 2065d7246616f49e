import type { GuardHost } from "../../core/guard.ts";
import type { Redis } from "../../core/peers.ts";
import { endsWithin } from "../../core/timing.ts";

const NO_CLUSTER = "Redis Cluster is not supported, as one script uses keys of many slots. Use a single primary";

const readyListeners = new WeakMap<Redis, Set<() => void>>();

/** Calls `listener` after each connect, until the returned function is called. All consumers share one real listener. */
export function onReady(client: Redis, listener: () => void): () => void {
  const listeners = readyListeners.get(client) ?? new Set();
  if (!readyListeners.has(client)) {
    readyListeners.set(client, listeners);
    client.on("ready", () => [...listeners].forEach((each) => each()));
  }
  listeners.add(listener);
  return () => void listeners.delete(listener);
}

/**
 * Refuses Redis Cluster, and reports an eviction policy as a problem. It checks again after each reconnect, since Redis
 * may be down now and a failover leads to another server. What it finds then can only be reported.
 */
export async function checkServer(client: Redis, host: GuardHost, timeoutMs: number): Promise<void> {
  if (client.isCluster) throw new Error(`Cannot use Redis: ${NO_CLUSTER}`);
  let started = false;
  let cluster = false;
  let checked!: () => void;
  const firstCheck = new Promise<void>((resolve) => (checked = resolve));
  const check = async (): Promise<void> => {
    const settings = await readSettings(client);
    cluster = settings.cluster;
    if (cluster && started) host.problem?.("Cannot use Redis", NO_CLUSTER);
    if (settings.policy !== undefined && settings.policy !== "noeviction") {
      const why = `its maxmemory-policy is ${settings.policy}. Set it to noeviction`;
      host.problem?.("Redis may evict records, which lets duplicates through", why);
    }
    checked();
  };

  host.closed.addEventListener(
    "abort",
    onReady(client, () => void check()),
  );
  if (client.status === "ready" || client.status === "wait") void check();
  if (!["reconnecting", "close", "end"].includes(client.status)) await endsWithin(timeoutMs, firstCheck);
  started = true;
  if (cluster) throw new Error(`Cannot use Redis: ${NO_CLUSTER}`);
}

/** Every user may run HELLO. INFO and CONFIG can each be forbidden, and without both the policy is unknown. */
async function readSettings(client: Redis): Promise<{ cluster: boolean; policy: string | undefined }> {
  // As JSON, a reply reads alike whether the client gives an array or an object.
  const text = (reply: Promise<unknown>): Promise<string> => reply.then(JSON.stringify, () => "");
  const policyIn = (reply: string): string | undefined => /maxmemory[-_]policy[":,]+([a-z-]+)/.exec(reply)?.[1];
  const [hello, memory] = await Promise.all([text(client.hello()), text(client.info("memory"))]);
  const policy = policyIn(memory) ?? policyIn(await text(client.config("GET", "maxmemory-policy")));
  return { cluster: /"mode"[:,]"cluster"/.test(hello), policy };
}
