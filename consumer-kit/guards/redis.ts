import { DAY_MS, MAX_RETENTION_MS, requireInteger } from "../core/limits.ts";
import type { Redis } from "../core/peers.ts";
import { parseRedisRecord, redisKey } from "../core/records.ts";
import { type Lease, Leases } from "../stores/redis/leases.ts";
import { RedisScript, type Reply, type ScriptSettings } from "../stores/redis/script.ts";
import { checkServer } from "../stores/redis/server.ts";
import { redisStartCounter } from "../stores/redis/starts.ts";
import { backoffMs, pause } from "../core/timing.ts";
import { type Guard, type GuardHost, type GuardRun, repeatOf, tookEffect } from "../core/guard.ts";

export interface LeaseOptions {
  /** Default: the kit's. */
  client?: Redis;
  /**
   * How long a claim outlives its worker, and so how long a crashed worker's messages wait. It is renewed while the
   * handler runs, so it need only be longer than the longest stall of the process or of Redis. Default: 10,000.
   */
  leaseMs?: number;
  /** A call that takes longer counts as an outage. Default: 3,000. */
  timeoutMs?: number;
  /** Go on only once this many replicas have each write. With fewer, Redis counts as down. Default: 0. */
  replicas?: number;
}

export interface RedisGuardOptions extends LeaseOptions {
  /** How long a completed key stops its duplicates. Default: 24 hours. */
  retentionMs?: number;
  /**
   * With `async`, a message is acknowledged without waiting for its completion to be recorded. A crash or an outage
   * can then leave an acknowledged message unrecorded, and its next copy runs again. Default: `sync`.
   */
  completion?: "sync" | "async";
}

const LAYER = "redis";

export function scriptSettings(options: RedisGuardOptions): ScriptSettings {
  return {
    leaseMs: requireInteger("leaseMs", options.leaseMs ?? 10_000, 100),
    retentionMs: requireInteger("retentionMs", options.retentionMs ?? DAY_MS, 1, MAX_RETENTION_MS),
    timeoutMs: requireInteger("timeoutMs", options.timeoutMs ?? 3000),
    replicas: requireInteger("replicas", options.replicas ?? 0, 0),
  };
}

export async function checkedClient(
  options: LeaseOptions,
  host: GuardHost,
  { timeoutMs }: ScriptSettings,
): Promise<Redis> {
  const client = options.client ?? (await host.redis());
  await checkServer(client, host, timeoutMs);
  return client;
}

/**
 * Claims a key in Redis, runs the handler, and records the key as completed. A crash after the claim leaves a lease
 * that expires, and the message then runs again: a repeat if the effect had happened, never a loss.
 */
export function redisGuard(options: RedisGuardOptions = {}): Guard<object, unknown, "rare-repeats"> {
  const settings = scriptSettings(options);
  return {
    assurance: "rare-repeats",
    async open(host) {
      const client = await checkedClient(options, host, settings);
      const run = guardRun(host, new RedisScript(client, settings), settings.leaseMs, options.completion === "async");
      return Object.assign(run, { starts: redisStartCounter(client, host.consumer) });
    },
  };
}

function guardRun(host: GuardHost, script: RedisScript, leaseMs: number, completesLater: boolean): GuardRun<object> {
  // With an inbox behind it, a lost claim endangers nothing, and the handler is left to finish.
  const leases = new Leases(script, leaseMs, host, (job) =>
    host.backed ? host.leaseLost(job, LAYER) : job.loseLease(LAYER),
  );
  const claim = ({ key, token }: Lease): Promise<Reply> => script.run("claim", key, token);
  const release = (lease: Lease): Promise<void> => leases.release(lease);

  async function finish(lease: Lease): Promise<void> {
    if (!tookEffect(lease.job)) return release(lease);
    leases.drop(lease);
    for (let tries = 0; ; tries++) {
      try {
        const reply = await script.run("complete", lease.key, lease.token, lease.job.payloadHash);
        // After a failed try, the record that is not our claim may be our own completion.
        if (reply !== 1 && tries === 0) leases.lose(lease);
        return;
      } catch (error) {
        host.storeError(LAYER, error);
        // The effect has happened, so what is repeated is the recording and never the handler.
        if (host.backed || completesLater || host.closed.aborted) return;
        await pause(backoffMs(tries, 50, 1000), host.closed);
      }
    }
  }

  return async (jobs, next) => {
    const wanted = jobs.map((job) => leases.create(job, redisKey(host.consumer, job.key)));
    let replies: Reply[];
    try {
      replies = await Promise.all(wanted.map(claim));
    } catch (error) {
      for (const lease of wanted) void release(lease); // A claim may have been made though its answer was not.
      if (!host.backed) throw error;
      host.storeError(LAYER, error);
      return next(jobs, {});
    }

    const held = wanted.filter((lease, i) => {
      const reply = replies[i];
      if (typeof reply === "string") {
        const record = parseRedisRecord(reply);
        lease.job.verdict =
          record.state === "completed"
            ? repeatOf(lease.job, record.payloadHash, LAYER)
            : { status: "busy", layer: LAYER };
        return false;
      }
      leases.hold(lease);
      return true;
    });
    if (held.length === 0) return;

    try {
      await next(
        held.map(({ job }) => job),
        {},
      );
    } catch (error) {
      await Promise.all(held.map(release));
      throw error;
    }
    const finished = Promise.all(held.map(finish));
    if (completesLater) host.waitUntil(finished);
    else await finished;
  };
}
