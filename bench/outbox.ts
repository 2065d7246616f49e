/** The outbox's relay: its rate beside its peers, its latency, and what a large backlog does to it. */
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { connect, type Kit } from "../consumer-kit/index.ts";
import { start, stop } from "../infra/supervisor/server.ts";
import { progress } from "../operations/support/terminal.ts";
import { privatePostgres } from "../test/support/postgres.ts";
import { createDatabase, type OutboxDatabase } from "./outbox-databases.ts";
import { fillPeer, type PeerMode, peerPool, startPeer } from "./outbox-peer.ts";
import { assertCount, type Comparison, comparison, interleave, percentile } from "./rounds.ts";
import { type Sample, sample } from "./sample.ts";
import { publishAll, publishers } from "./throughput.ts";
import { EXCHANGE, payment, QUEUE, type Workbench } from "./workbench.ts";

const ROUNDS = 5;
const PEER_ROWS = 10_000;
const ROWS = 20_000;

type ByDatabase<T> = Record<"mysql" | "postgres", T>;
type Backlog = Comparison & { megabytes: Record<"at100000" | "at1000000", number> };

export interface OutboxResults {
  ratios: Record<"outboxVsPeer" | "outboxVsPublish", Comparison>;
  /** Rows a second in each of the peer's modes. The ratio is against the faster. */
  peer: Record<PeerMode, number>;
  commitToBroker: ByDatabase<{ p50Ms: number; p99Ms: number }>;
  /** `ours` has 1,000,000 rows, and `theirs` 100,000. */
  backlog: ByDatabase<Backlog>;
}

function countdown(count: number): { tick: () => void; done: Promise<void> } {
  let tick!: () => void;
  const done = new Promise<void>((resolve) => (tick = () => void (--count === 0 && resolve())));
  return { tick, done };
}

const purge = async ({ channel }: Workbench): Promise<number> => (await channel.purgeQueue(QUEUE)).messageCount;

async function startRelay({ env }: Workbench, { options }: OutboxDatabase): Promise<Kit> {
  // The refused rows of a mixed backlog are reported.
  return (await connect({ env, ...options, relay: true })).on("problem", () => undefined);
}

/** Times a relay from `connect()` to its `count`th confirm. `atEnd` runs then, while the relay is still at work. */
async function relay(bench: Workbench, database: OutboxDatabase, count: number, atEnd?: () => void): Promise<Sample> {
  const { tick, done } = countdown(count);
  let kit!: Kit;
  let confirmed = 0;
  const result = await sample(count, async () => {
    kit = (await startRelay(bench, database)).on("published", () => (confirmed++, tick()));
    await done;
  });
  atEnd?.();
  await kit.close();
  assertCount("messages stored", await purge(bench), confirmed);
  return result;
}

const drain = (bench: Workbench, database: OutboxDatabase, count: number) => async (): Promise<Sample> => {
  await database.fillTo(count);
  return relay(bench, database, count);
};

async function againstPeer(
  bench: Workbench,
  database: OutboxDatabase,
  url: string,
): Promise<Record<PeerMode, Comparison>> {
  const pool = peerPool(url);
  const peer = (mode: PeerMode) => async (): Promise<Sample> => {
    await fillPeer(pool, mode, PEER_ROWS);
    const { tick, done } = countdown(PEER_ROWS);
    let stopPeer!: () => Promise<void>;
    const result = await sample(PEER_ROWS, () => ((stopPeer = startPeer(bench, pool, mode, tick)), done));
    await stopPeer();
    assertCount("messages stored", await purge(bench), PEER_ROWS);
    return result;
  };
  const ours = drain(bench, database, PEER_ROWS);
  const rounds = await interleave({ ours, replication: peer("replication"), polling: peer("polling") }, ROUNDS);
  await pool.end();
  return { replication: comparison(rounds, "ours", "replication"), polling: comparison(rounds, "ours", "polling") };
}

/** From sending the COMMIT of a caller's own transaction, which the relay cannot see, to the broker's confirm. */
async function commitToBroker(bench: Workbench, database: OutboxDatabase): Promise<{ p50Ms: number; p99Ms: number }> {
  const [kit, tx] = [await startRelay(bench, database), await database.borrow()];
  const delays: number[] = [];
  while (delays.length < 100) {
    await sleep(30);
    await tx.query("BEGIN");
    await kit.outbox.add(tx as never, EXCHANGE, QUEUE, payment(crypto.randomUUID()));
    const started = performance.now();
    await Promise.all([once(kit, "published"), tx.query("COMMIT")]);
    delays.push(performance.now() - started);
  }
  tx.release();
  await kit.close();
  assertCount("messages stored", await purge(bench), delays.length);
  return { p50Ms: percentile(delays, 50), p99Ms: percentile(delays, 99) };
}

async function largeBacklog(bench: Workbench, serverUrl: string): Promise<Backlog> {
  const [small, large] = [await createDatabase(serverUrl, "small"), await createDatabase(serverUrl, "large")];
  const megabytes = { at100000: 0, at1000000: 0 };
  const contender = (database: OutboxDatabase, rows: 100_000 | 1_000_000) => async (): Promise<Sample> => {
    await database.fillTo(rows, true);
    return relay(bench, database, ROWS, () => {
      globalThis.gc?.();
      const { heapUsed, external } = process.memoryUsage();
      megabytes[`at${rows}`] = Math.max(megabytes[`at${rows}`], (heapUsed + external) / 2 ** 20);
    });
  };
  const rounds = await interleave({ large: contender(large, 1_000_000), small: contender(small, 100_000) }, ROUNDS);
  await Promise.all([small.end(), large.end()]);
  return { ...comparison(rounds, "large", "small"), megabytes };
}

export async function outbox(bench: Workbench): Promise<OutboxResults> {
  const server = await privatePostgres();
  await server.run(["ALTER SYSTEM SET wal_level = logical", "CHECKPOINT"]);
  await stop(server.server);
  await start(server.server);
  const [mysql, postgres] = [
    await createDatabase(bench.mysqlUrl, "relay"),
    await createDatabase(server.url(), "relay"),
  ];
  try {
    progress("The relay against pg-transactional-outbox");
    const { replication, polling } = await againstPeer(bench, postgres, server.url());
    progress("The relay against kit.publish");
    const publish = (): Promise<Sample> => publishAll(bench, publishers.kit, ROWS);
    const rounds = await interleave({ ours: drain(bench, mysql, ROWS), publish }, ROUNDS);
    progress("Latency, and large backlogs");
    return {
      ratios: {
        outboxVsPeer: replication.ratio < polling.ratio ? replication : polling,
        outboxVsPublish: comparison(rounds, "ours", "publish"),
      },
      peer: { replication: replication.theirs.perSecond, polling: polling.theirs.perSecond },
      commitToBroker: { mysql: await commitToBroker(bench, mysql), postgres: await commitToBroker(bench, postgres) },
      backlog: { mysql: await largeBacklog(bench, bench.mysqlUrl), postgres: await largeBacklog(bench, server.url()) },
    };
  } finally {
    await Promise.all([mysql.end(), postgres.end()]);
    await server.remove();
  }
}
