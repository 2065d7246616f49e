import { UnusableError } from "../core/errors.ts";
import { readKey } from "../core/keys.ts";
import type { Message, Unchecked } from "../core/message.ts";
import {
  DUPLICATE_ENTRY,
  errnoOf,
  identifier,
  type MysqlOptions,
  type Session,
  type Transaction,
  Transactions,
} from "../stores/mysql/transactions.ts";
import type { Guard, Job, Verdict } from "../core/guard.ts";

type Value<Body> = (message: Message<Body>) => string | number | bigint | null | undefined;

export interface VersionedOptions<Body> extends MysqlOptions {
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
export function versioned<Body = Unchecked>(
  options: VersionedOptions<Body>,
): Guard<{ tx: Transaction }, Body, "exactly-once"> {
  const { idColumn = "id", versionColumn = "version", create } = options;
  const table = identifier("table", options.table);
  const idName = identifier("idColumn", idColumn);
  const versionName = identifier("versionColumn", versionColumn);
  const skips = options.gaps === "skip";

  async function advance(session: Session, message: Message<Body>): Promise<Verdict | undefined> {
    const id = readKey(message, options.id, "row's id");
    const text = readKey(message, options.version, "version");
    if (!/^\d+$/.test(text)) throw new UnusableError("bad-key", `The version must be a whole number, but is "${text}"`);
    const version = BigInt(text);
    const early = (detail: string): Verdict => ({
      status: "too-early",
      layer: LAYER,
      detail: `Version ${version} of ${id} ${detail}`,
    });

    const [row] = await session.run<[string, string | null][]>(
      `SELECT CAST(${idName} AS CHAR), CAST(${versionName} AS CHAR) FROM ${table} WHERE ${idName} = ?`,
      [id],
    );
    if (row && row[0] !== id) {
      const detail = `Column ${idName} cannot tell ${JSON.stringify(id)} from ${JSON.stringify(row[0])}. Give it a binary collation`;
      return { status: "conflict", layer: LAYER, detail };
    }
    const current = BigInt(row?.[1] ?? 0);
    if (row && version <= current) return { status: "stale", layer: LAYER };
    if (!row && !create) return early("came before its row exists");
    if (!skips && version > current + 1n) return early(`came while the row is at version ${current}`);

    // Another writer got in between the read and the write. The message is offered again, and judged by the new row.
    const overtaken: Verdict = { status: "busy", layer: LAYER };
    if (row) {
      const { affectedRows } = await session.run<{ affectedRows: number }>(
        `UPDATE ${table} SET ${versionName} = ${version} WHERE ${idName} = ? AND COALESCE(${versionName}, 0) = ${current}`,
        [id],
      );
      return affectedRows > 0 ? undefined : overtaken;
    }
    try {
      await session.insert(table, idColumn, id, { ...create?.(message), [versionColumn]: text });
      return undefined;
    } catch (error) {
      if (errnoOf(error) !== DUPLICATE_ENTRY) throw error;
      // The clash may be in another unique column, which no wait would cure.
      const rivals = await session.run<unknown[]>(`SELECT 1 FROM ${table} WHERE ${idName} = ? FOR SHARE`, [id]);
      if (rivals.length === 0) throw error;
      return overtaken;
    }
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
      const check = `SELECT ${idName}, ${versionName} FROM ${table} LIMIT 0`;
      const transactions = await Transactions.open(host, options, LAYER, check, "Check the names given to versioned()");
      return (jobs, next) =>
        transactions.run(jobs, async (session) => {
          const [job] = jobs as [Job<Body>];
          job.verdict = await advance(session, job.message);
          if (!job.verdict) await session.runHandler((tx) => next(jobs, { tx }));
        });
    },
  };
}
