import { createHash } from "node:crypto";
import { mysqlOutbox } from "./mysql/outbox.ts";
import { postgresOutbox } from "./postgres/outbox.ts";
import type { Sql } from "./sql/dialect.ts";
import type { AddGroup, OutboxDialect } from "./sql/outbox-dialect.ts";
import type { SqlStore } from "./sql/store.ts";

/** A message as the outbox stores it. */
export interface OutboxMessage {
  messageId: string;
  exchange: string;
  routingKey: string;
  /** The publish options, as JSON. */
  options: string;
  body: Buffer;
}

export interface OutboxRow extends OutboxMessage {
  id: string;
  /** Includes the try that is about to be made. */
  tries: number;
  failed: boolean;
}

export interface OutboxStats {
  /** Every row, whether due, delayed or failed. */
  backlog: number;
  failed: number;
  /** For how long the oldest row that has not failed has been due. */
  oldestSeconds: number;
}

/** Order keys share this many lock rows, which bounds the table. Two keys rarely meet, and then one only waits. */
const LOCK_SLOTS = 2 ** 20;
const RELAYS_SLOT = -1;
const STATEMENT_TIMEOUT_MS = 30_000;

export const outboxDialect = ({ dialect }: Pick<Sql, "dialect">): OutboxDialect =>
  dialect.name === "mysql" ? mysqlOutbox : postgresOutbox;

export const notLeased = (sql: Pick<Sql, "dialect">): string => `leased_until <= ${outboxDialect(sql).time()}`;

/** Selects several values as one column of text, which client libraries read much faster. None may be NULL. */
export const fields = (...values: string[]): string => `CONCAT_WS(',', ${values.join(", ")}) AS fields`;
export const flag = (condition: string): string => `CASE WHEN ${condition} THEN '1' ELSE '' END`;
export const fromHex = (hex = ""): string => Buffer.from(hex, "hex").toString();

export async function readFields(sql: Pick<Sql, "read">, query: string): Promise<string[][]> {
  return (await sql.read(query)).map((row) => (row.fields as string).split(","));
}

/**
 * Adds a row, and says whether it did. With `databases`, it adds the row only if the connection uses one of them.
 *
 * An order key's lock makes other transactions with that key wait until this one ends. The rows of a key therefore get
 * their ids in the order of their commits.
 *
 * Every statement goes to the client at once. One that waited for an answer could follow the caller's ROLLBACK, and
 * would then commit by itself.
 */
export async function insertRow(
  sql: Sql,
  message: OutboxMessage & { orderKey: string | undefined; delayMs: number },
  group: AddGroup,
  databases?: string[],
): Promise<boolean> {
  const { time, textAsHex, database, add } = outboxDialect(sql);
  const { messageId, exchange, routingKey, orderKey, options, body, delayMs } = message;
  const key = orderKey === undefined ? null : Buffer.from(orderKey);
  const slot = key ? createHash("sha256").update(key).digest().readUInt32BE() % LOCK_SLOTS : undefined;
  const values = [messageId, exchange, routingKey, key, options, body].map((value) => sql.literal(value));
  const row = [...values, time(delayMs), time(delayMs)].join(", ");
  const columns = "message_id, exchange, routing_key, order_key, options, body, due_at, next_try_at";
  const insert = (...conditions: string[]): string => {
    if (databases) conditions.push(`${textAsHex(database)} IN ('${databases.join("', '")}')`);
    const source = conditions.length > 0 ? `SELECT ${row} WHERE ${conditions.join(" AND ")}` : `VALUES (${row})`;
    return `INSERT INTO oncemq_outbox (${columns}) ${source}`;
  };
  const counts = await Promise.all(add(insert, slot, group).map((statement) => sql.write(statement)));
  return counts.at(-1) === 1;
}

/** The outbox table of one database, on the kit's own connections. Any failure is a `StoreError`. */
export class OutboxTable {
  readonly store: SqlStore;
  readonly #dialect: OutboxDialect;

  constructor(store: SqlStore) {
    this.store = store;
    this.#dialect = outboxDialect(store);
  }

  /**
   * Runs a transaction while no other relay runs one. It reads what is committed, so it never blocks a writer. The
   * server ends it if this process is silent for `idleTimeoutMs`.
   */
  exclusively<Result>(idleTimeoutMs: number, work: (sql: Sql) => Promise<Result>): Promise<Result> {
    return this.store.transaction(
      async (sql) => {
        await sql.write(this.#dialect.lock(RELAYS_SLOT));
        return work(sql);
      },
      { readCommitted: true, idleTimeoutMs, timeoutMs: STATEMENT_TIMEOUT_MS },
    );
  }

  query(query: string): Promise<string[][]> {
    return readFields({ read: (sql) => this.store.query(sql, STATEMENT_TIMEOUT_MS) }, query);
  }

  /** How long until a row that is not leased is due, and the database's name in hex. */
  async poll(): Promise<{ waitMs: number; database: string }> {
    const { msUntil, textAsHex, through, database } = this.#dialect;
    const next = `SELECT next_try_at FROM ${through("by_next_try")} WHERE ${notLeased(this.store)} ORDER BY next_try_at LIMIT 1`;
    const query = `SELECT ${fields(textAsHex(database), msUntil(`(${next})`))}`;
    const [[name = "", waitMs = Infinity] = []] = await this.query(query);
    return { waitMs: Number(waitMs), database: name };
  }

  /** Reads rows that a relay has claimed. A large answer can take long, so no lock is held meanwhile. */
  async read(ids: string[]): Promise<OutboxRow[]> {
    const { select, textAsHex, bytesAsHex } = this.#dialect;
    const texts = ["message_id", "exchange", "routing_key", "options"].map(textAsHex);
    const rows = await this.query(select(fields("id", "tries", flag("failed"), ...texts, bytesAsHex("body")), ids));
    return rows.map(([id = "", tries, failed, messageId, exchange, routingKey, options, body]) => ({
      id,
      tries: Number(tries),
      failed: Boolean(failed),
      messageId: fromHex(messageId),
      exchange: fromHex(exchange),
      routingKey: fromHex(routingKey),
      options: fromHex(options),
      body: Buffer.from(body as string, "hex"),
    }));
  }

  /** Reads one narrow index, and no row. */
  async stats(): Promise<OutboxStats> {
    const { through, msUntil } = this.#dialect;
    const of = (value: string, condition: string): string =>
      `(SELECT ${value} FROM ${through("by_due")} WHERE failed = ${condition})`;
    const values = fields(of("COUNT(*)", "FALSE"), of("COUNT(*)", "TRUE"), msUntil(of("MIN(due_at)", "FALSE")));
    const [[others, failed, dueInMs = 0] = []] = await this.query(`SELECT ${values}`);
    return {
      backlog: Number(others) + Number(failed),
      failed: Number(failed),
      oldestSeconds: Math.max(0, -Number(dueInMs) / 1000),
    };
  }
}
