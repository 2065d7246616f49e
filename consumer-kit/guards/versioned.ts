import type { Transaction } from "../core/database.ts";
import { UnusableError } from "../core/errors.ts";
import { readKey } from "../core/keys.ts";
import type { Message, Unchecked } from "../core/message.ts";
import type { Guard, Job, Verdict } from "../core/guard.ts";
import type { Pool } from "../core/peers.ts";
import type { Sql } from "../stores/sql/dialect.ts";
import type { GuardRecord } from "../stores/sql/handler-run.ts";
import { requireName } from "../stores/sql/names.ts";
import { RecordTable } from "../stores/sql/rows.ts";
import { type OnDatabase, openSql, type SqlContext, type SqlOptions } from "./sql.ts";

type Value<Body> = (message: Message<Body>) => string | number | bigint | null | undefined;

export interface VersionedOptions<Body> extends SqlOptions {
  table: string;
  /** A column with a unique index. Default: `id`. */
  idColumn?: string;
  /** An integer column. Default: `version`. */
  versionColumn?: string;
  /** Which row the message is about. */
  id: Value<Body>;
  /** The version that the row has once the message is applied. */
  version: Value<Body>;
  /**
   * `wait` applies only the next version, and retries a later one: for messages that carry a change.
   * `skip` applies any higher version: for messages that carry the whole state. Default: `wait`.
   */
  gaps?: "wait" | "skip";
  /** The other columns of a row that does not exist yet, which counts as version 0. Without it, the message is too early. */
  create?: (message: Message<Body>) => Record<string, unknown>;
}

const LAYER = "version";

/** Moves a row of your own to the message's version, in the handler's transaction. Old and repeated versions are stale. */
export function versioned<Body = Unchecked, Tx = unknown>(
  options: VersionedOptions<Body> & OnDatabase<Tx>,
): Guard<SqlContext<Tx>, Body, "exactly-once">;
export function versioned<Body = Unchecked>(
  options: VersionedOptions<Body> & { pool: Pool },
): Guard<SqlContext<Transaction>, Body, "exactly-once">;
export function versioned<Body = Unchecked>(options: VersionedOptions<Body>): Guard<SqlContext, Body, "exactly-once">;
export function versioned<Body>(options: VersionedOptions<Body>): Guard<SqlContext<unknown>, Body, "exactly-once"> {
  const { create } = options;
  const table = requireName("table", options.table);
  const idColumn = requireName("idColumn", options.idColumn ?? "id");
  const versionColumn = requireName("versionColumn", options.versionColumn ?? "version");
  const skips = options.gaps === "skip";

  /** Moves the row to the message's version, or says why not. */
  async function advance(sql: Sql, rows: RecordTable, message: Message<Body>): Promise<Verdict | GuardRecord> {
    const id = readKey(message, options.id, "row's id");
    const text = readKey(message, options.version, "version");
    if (!/^\d+$/.test(text)) throw new UnusableError("bad-key", `The version must be a whole number, but is "${text}"`);
    const version = BigInt(text);
    const early = async (detail: string): Promise<Verdict> => ({
      status: "too-early",
      layer: LAYER,
      detail: `Version ${version} of ${id} ${detail}`,
      // A locking read waits for another consumer that is applying an earlier version, however long its handler takes.
      rowVersion: (await rows.find(sql, id, true))?.state,
    });

    const row = await rows.find(sql, id);
    if (row && row.id !== id) {
      const detail = `Column ${rows.keyColumn} cannot tell ${JSON.stringify(id)} from ${JSON.stringify(row.id)}. Give it a binary collation`;
      return { status: "conflict", layer: LAYER, detail };
    }
    const current = BigInt(row?.state ?? 0);
    if (row && version <= current) {
      // Under READ UNCOMMITTED that version may yet be rolled back. A locking read waits to see.
      const committed = await rows.find(sql, id, true);
      return { status: committed && version <= BigInt(committed.state ?? 0) ? "stale" : "busy", layer: LAYER };
    }
    if (!row && !create) return early("came before its row exists");
    if (!skips && version > current + 1n) return early(`came while the row is at version ${current}`);

    const written = await (row
      ? rows.advance(sql, id, current, version)
      : rows.insert(sql, id, text, create?.(message)));
    // Another writer got in between the read and the write. The message is offered again, and judged by the new row.
    if (!written) return { status: "busy", layer: LAYER };
    return { undo: () => rows.setState(sql, id, current), redo: () => rows.setState(sql, id, version) };
  }

  return {
    assurance: "exactly-once",
    transactional: true,
    keyless: true,
    single: true,
    rowOf(message) {
      const version = readKey(message, options.version, "version");
      return {
        id: readKey(message, options.id, "row's id"),
        version: /^\d+$/.test(version) ? BigInt(version) : undefined,
      };
    },
    async open(host) {
      const remedy = "Check the names given to versioned()";
      const { store, run } = await openSql(host, options, {
        layer: LAYER,
        table,
        columns: [idColumn, versionColumn],
        remedy,
      });
      const rows = new RecordTable(store.dialect, table, idColumn, versionColumn);
      return run(async (session, jobs, handle) => {
        const [job] = jobs as [Job<Body>];
        const result = await advance(session, rows, job.message);
        if ("status" in result) job.verdict = result;
        else await handle(jobs, result);
      });
    },
  };
}
