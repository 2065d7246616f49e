/** pg-transactional-outbox, with its protections and its clean-up off, in both of its modes. */
import { setTimeout as sleep } from "node:timers/promises";
import pg, { type Pool } from "pg";
import * as peer from "pg-transactional-outbox";
import { EXCHANGE, payment, QUEUE, type Workbench } from "./workbench.ts";

export type PeerMode = "replication" | "polling";

/** Each message holds a connection until its confirm. */
const CONNECTIONS = 64;
const POLLING_BATCH = 500;

const SETUP = {
  outboxOrInbox: "outbox",
  database: "postgres",
  schema: "public",
  table: "peer",
  listenerRole: "oncemq",
  publication: "peer",
  replicationSlot: "peer",
  nextMessagesName: "next_peer_messages",
} as const;

/** Its connections stay open between the rounds, so that opening them is not timed. */
export const peerPool = (connectionString: string): Pool =>
  new pg.Pool({ connectionString, max: CONNECTIONS, idleTimeoutMillis: 0 });

/** Makes a new table with a backlog. The replication mode gets none of the indexes that only polling needs. */
export async function fillPeer(pool: Pool, mode: PeerMode, count: number): Promise<void> {
  const { DatabaseSetup: sql } = peer;
  await pool.query(sql.dropAndCreateTable(SETUP));
  if (mode === "polling") await pool.query(sql.createPollingFunction(SETUP) + sql.setupPollingIndexes(SETUP));
  else {
    await pool.query(sql.setupReplicationCore(SETUP));
    await pool.query("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots");
    await pool.query("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", [SETUP.replicationSlot]);
  }
  await pool.query(
    "INSERT INTO peer (id, aggregate_type, aggregate_id, message_type, concurrency, payload) " +
      "SELECT gen_random_uuid(), 'order', n, 'paid', 'parallel', $1 FROM generate_series(1, $2) AS n",
    [payment(crypto.randomUUID()), count],
  );
  await pool.query("ANALYZE peer");
}

/** Starts its listener, and returns what stops it. */
export function startPeer(
  { channel }: Workbench,
  pool: Pool,
  mode: PeerMode,
  confirmed: () => void,
): () => Promise<void> {
  const handler: peer.GeneralMessageHandler = {
    handle: ({ id, payload }) =>
      new Promise<void>((resolve, reject) => {
        const options = { persistent: true, messageId: id };
        channel.publish(EXCHANGE, QUEUE, Buffer.from(JSON.stringify(payload)), options, (error) =>
          error ? reject(error as Error) : resolve(),
        );
      }).then(confirmed),
  };
  const config = {
    outboxOrInbox: SETUP.outboxOrInbox,
    dbListenerConfig: { connectionString: pool.options.connectionString },
    settings: {
      dbSchema: SETUP.schema,
      dbTable: SETUP.table,
      enableMaxAttemptsProtection: false,
      enablePoisonousMessageProtection: false,
      messageCleanupIntervalInMs: 0,
      dbPublication: SETUP.publication,
      dbReplicationSlot: SETUP.replicationSlot,
      nextMessagesFunctionName: SETUP.nextMessagesName,
      nextMessagesLockInMs: 60_000,
      nextMessagesPollingIntervalInMs: 10,
    },
  };
  const logger = peer.getDisabledLogger();
  const messageProcessingDbClientStrategy = { getClient: () => pool.connect(), shutdown: () => Promise.resolve() };
  const [stop] =
    mode === "replication"
      ? peer.initializeReplicationMessageListener(config, handler, logger, {
          messageProcessingDbClientStrategy,
          concurrencyStrategy: peer.createReplicationSemaphoreConcurrencyController(CONNECTIONS),
        })
      : peer.initializePollingMessageListener(config, handler, logger, {
          messageProcessingDbClientStrategy,
          // The default starts with single rows. This refills once half a batch is done.
          batchSizeStrategy: (running) => sleep(1, running > POLLING_BATCH / 2 ? 0 : POLLING_BATCH),
        });
  return stop;
}
