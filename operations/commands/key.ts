import { EventEmitter } from "node:events";
import { Reporter } from "../../consumer-kit/core/events.ts";
import { keyPart } from "../../consumer-kit/core/keys.ts";
import { consumerName, inboxId, parseRedisRecord, redisKey } from "../../consumer-kit/core/records.ts";
import type { Environment } from "../../consumer-kit/core/environment.ts";
import { readTls } from "../../consumer-kit/settings.ts";
import { Clients } from "../../consumer-kit/stores/clients.ts";
import { databasesWith, deleteInboxRow, type InboxRow, readInboxRow } from "../../consumer-kit/stores/mysql/inbox.ts";
import { openStore } from "../../consumer-kit/stores/open-store.ts";
import type { Sql } from "../../consumer-kit/stores/sql/dialect.ts";
import { vhostOf } from "../../infra/change/change.ts";
import { declaredObjects, type StackOutputs } from "../../infra/base/outputs.ts";
import { findParked, parkedAdvice, parkedRows } from "../parked/by-key.ts";
import { table } from "../support/terminal.ts";

export interface KeyQuery {
  queue: string;
  /** One, or those of a key that the consumer returns as an array. */
  parts: string[];
  /** The consumer's `name`, when it sets one. */
  consumer?: string;
  table: string;
}

interface Records {
  /** Undefined when there is no such server, and null when it has no record. */
  redis?: { state: "processing" | "completed"; payloadHash?: string; expiresInMs: number } | null;
  inbox?: InboxRow[];
}

const OTHER_CAUSES =
  "If a message with it had no effect, it may still be queued or waiting for a retry, the broker may have taken it " +
  "for a duplicate, or its consumer has another name (--consumer).";

/** Deletes a completed record only. A claim belongs to a running handler. */
const FORGET_UNLESS_CLAIMED = `
if string.sub(redis.call('GET', KEYS[1]) or '', 1, 2) ~= 'c:' then return 0 end
return redis.call('DEL', KEYS[1])`;

function joinKey(parts: string[]): string {
  const checked = parts.map((part) => keyPart(part, "key"));
  return checked.length === 1 ? checked.join() : JSON.stringify(checked);
}

/** One key's records in Redis and in the inbox. */
export class KeyRecords {
  readonly consumer: string;
  readonly key: string;
  readonly #table: string;
  readonly #env: Environment;
  readonly #clients: Clients;

  /** A stack with no Redis and no MySQL of its own uses those that `ambient` names, as its consumers do. */
  constructor(outputs: StackOutputs, { queue, parts, consumer, table }: KeyQuery, ambient: Environment = process.env) {
    const objects = declaredObjects(outputs);
    if (!objects.queues.some(({ name }) => name === queue)) {
      throw new Error(`The stack has no queue ${JSON.stringify(queue)}. "oncemq status" lists them.`);
    }
    this.key = joinKey(parts);
    this.consumer = consumer ?? consumerName(vhostOf(objects), queue);
    this.#table = table;
    this.#env = outputs.servers.redis || outputs.servers.mysql ? outputs.environment : ambient;
    if (!this.#hasRedis && !this.#env.MYSQL_URL) {
      throw new Error(
        "This stack has no Redis and no MySQL. Set REDIS_URL, REDIS_SENTINELS or MYSQL_URL as for its consumers.",
      );
    }
    // Connection problems need no warning of their own, because the read that needs the store fails.
    const quiet = new Reporter(new EventEmitter().on("problem", () => undefined));
    this.#clients = new Clients({}, this.#env, readTls({}, this.#env), quiet);
  }

  async read(): Promise<Records> {
    const [redis, inbox] = await Promise.all([
      this.#hasRedis ? this.#readRedis().catch(failAs("Redis")) : undefined,
      this.#env.MYSQL_URL ? this.#readInbox().catch(failAs("MySQL")) : undefined,
    ]);
    return { redis, inbox };
  }

  /** Deletes what `read` found. The inbox goes first, or a duplicate that came in between would mark Redis again. */
  async forget({ redis, inbox = [] }: Records): Promise<void> {
    for (const { database } of inbox) {
      await this.#inMysql((sql) => deleteInboxRow(sql, database, this.#table, inboxId(this.consumer, this.key)));
    }
    if (redis === undefined) return;
    await (await this.#clients.redis()).eval(FORGET_UNLESS_CLAIMED, 1, redisKey(this.consumer, this.key));
  }

  close(): Promise<void> {
    return this.#clients.close(5000);
  }

  get #hasRedis(): boolean {
    return Boolean(this.#env.REDIS_SENTINELS || this.#env.REDIS_URL);
  }

  async #readRedis(): Promise<Records["redis"]> {
    const [client, name] = [await this.#clients.redis(), redisKey(this.consumer, this.key)];
    if (client.status !== "ready") throw new Error("it does not answer");
    const [value, expiresInMs] = await Promise.all([client.get(name), client.pttl(name)]);
    if (value === null) return null;
    const record = parseRedisRecord(value);
    return { ...(record.state === "completed" ? record : { state: record.state }), expiresInMs };
  }

  /** Looks in the URL's database or, when it names none, in every database that has the table. */
  #readInbox(): Promise<Records["inbox"]> {
    return this.#inMysql(async (sql) => {
      const databases = await databasesWith(sql, this.#table);
      const id = inboxId(this.consumer, this.key);
      const found = await Promise.all(databases.map((database) => readInboxRow(sql, database, this.#table, id)));
      return databases.length === 0 ? undefined : found.flat();
    });
  }

  async #inMysql<Result>(work: (sql: Sql) => Promise<Result>): Promise<Result> {
    const store = await openStore(await this.#clients.mysql());
    return store.transaction(work).catch((error: Error) => Promise.reject(error.cause as Error));
  }
}

/** Names the store in the error, so that an outage is never reported as "no record". */
const failAs =
  (store: string) =>
  (cause: Error & { code?: string }): never => {
    throw new Error(`Cannot read ${store}: ${cause.message || cause.code}`, { cause });
  };

async function withKey<T>(outputs: StackOutputs, query: KeyQuery, work: (key: KeyRecords) => Promise<T>): Promise<T> {
  const key = new KeyRecords(outputs, query);
  return work(key).finally(() => key.close());
}

const isCompleted = ({ redis, inbox = [] }: Records): boolean => redis?.state === "completed" || inbox.length > 0;

export async function showKey(outputs: StackOutputs, query: KeyQuery, format: "text" | "json"): Promise<string> {
  const parked = await findParked(outputs, query.queue, joinKey(query.parts));
  return withKey(outputs, query, async (key) => {
    const records = await key.read();
    const result = { consumer: key.consumer, key: key.key, skipped: isCompleted(records), ...records, parked };
    if (format === "json") return JSON.stringify(result, null, 2);
    const advice = parkedAdvice(parked, query.queue);
    const lines = [describe(key, records, parkedRows(parked)), verdict(records), advice];
    if (!advice && !records.redis && !isCompleted(records)) lines.push(OTHER_CAUSES);
    return lines.filter(Boolean).join("\n");
  }).catch((error: Error) => {
    // A parked message is worth showing even when a store cannot be read.
    if (parked?.matches.length) error.message += `\n${table(parkedRows(parked))}`;
    throw error;
  });
}

/** `confirm` throws to cancel. */
export function forgetKey(
  outputs: StackOutputs,
  query: KeyQuery,
  confirm?: (question: string) => Promise<void>,
): Promise<string> {
  return withKey(outputs, query, async (key) => {
    const records = await key.read();
    if (records.redis?.state === "processing") {
      throw new Error(`A handler is working on this key, so nothing was forgotten.\n${describe(key, records)}`);
    }
    if (!isCompleted(records)) return `${describe(key, records)}\nThere is nothing to forget.`;
    await confirm?.(`${describe(key, records)}\nForget it, so that its next message takes effect again?`);
    await key.forget(records);
    return "Forgotten. A running consumer's cache() or layered() still stops the key, for a minute by default.";
  });
}

function describe({ consumer, key }: KeyRecords, { redis, inbox }: Records, moreRows: string[][] = []): string {
  const none = (records: unknown): string => (records === undefined ? "not in use" : "no record");
  const until = (ms: number): string => new Date(Date.now() + ms).toISOString().replace(/\.\d+/, "");
  const rows = inbox?.map(({ database, processedAt, expiresAt }) => [
    "Inbox",
    `committed at ${processedAt} in database ${database}, kept until ${expiresAt}`,
  ]);
  return `Key ${JSON.stringify(key)} of consumer ${JSON.stringify(consumer)}\n${table([
    ["Redis", redis ? `${redis.state}, until ${until(redis.expiresInMs)}` : none(redis)],
    ...(rows?.length ? rows : [["Inbox", none(inbox)]]),
    ...moreRows,
  ])}`;
}

function verdict(records: Records): string {
  if (records.inbox?.length) return "A message with this key is skipped, because its writes were committed.";
  if (records.redis?.state === "processing") return "A handler is working on it. Other copies wait for the result.";
  if (isCompleted(records)) {
    return (
      "A message with this key is skipped, because Redis says that it was completed. If the consumer uses the " +
      "inbox too, its row has expired or was lost, as when MySQL is restored from a backup."
    );
  }
  return "No record stops this key.";
}
