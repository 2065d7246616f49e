/** Compares the three services' tables in plain SQL. No count of the kit's decides whether a drill passes. */
import type { Connection, RowDataPacket } from "mysql2/promise";
import { type Aftermath, brokenPromises, type FaultReport, RECOVERY_WINDOW_MS } from "../audit.ts";
import type { Databases } from "./databases.ts";

export interface ChainAudit {
  /** Transfers that the first service committed. */
  accepted: number;
  /** Accepted transfers that the third service never applied. */
  lost: number;
  /** Postings past a transfer's first, and updates past a posting's first. */
  duplicated: number;
  /** Updates that were first applied after a later one of their account. */
  outOfOrder: number;
  /** Postings and updates whose message came from a transaction that did not commit. */
  rolledBackEffects: number;
  faults: FaultReport[];
  /** The promises that were broken. */
  broken: string[];
}

const IDS_PER_QUERY = 10_000;

/** `confirmed` has the transfers whose commit MySQL confirmed to the first service. */
export async function auditChain(
  mysql: Connection,
  databases: Databases,
  confirmed: number[],
  aftermath: Aftermath,
): Promise<ChainAudit> {
  const transfers = `${mysql.escapeId(databases.payments)}.transfers`;
  const postings = `${mysql.escapeId(databases.ledger)}.postings`;
  const updates = `${mysql.escapeId(databases.statements)}.updates`;
  const row = async (sql: string, values: unknown[] = []): Promise<number[]> => {
    const [[first = {}]] = await mysql.query<RowDataPacket[]>(sql, values);
    return Object.values(first).map(Number);
  };
  const count = async (from: string, values?: unknown[]): Promise<number> =>
    (await row(`SELECT COUNT(*) FROM ${from}`, values))[0] as number;
  const hasPosting = `EXISTS (SELECT 1 FROM ${postings} p WHERE p.transfer = u.transfer AND p.posting = u.posting)`;

  // Each committed transfer, and when an update of a committed posting first applied it.
  await mysql.query(
    `CREATE TEMPORARY TABLE journeys (KEY (issued_at))
     SELECT t.id, t.fails_once, t.issued_at, t.written_at AS committed_at,
       (SELECT MIN(u.written_at) FROM ${updates} u WHERE u.transfer = t.id AND ${hasPosting}) AS applied_at
     FROM ${transfers} t`,
  );
  let forgotten = confirmed.length;
  for (let i = 0; i < confirmed.length; i += IDS_PER_QUERY) {
    forgotten -= await count(`${transfers} WHERE id IN (?)`, [confirmed.slice(i, i + IDS_PER_QUERY)]);
  }
  const accepted = forgotten + (await count(transfers));
  const lost = forgotten + (await count("journeys WHERE applied_at IS NULL"));
  const [duplicated = 0] = await row(
    `SELECT (SELECT COUNT(*) - COUNT(DISTINCT transfer) FROM ${postings})
          + (SELECT COUNT(*) - COUNT(DISTINCT transfer, posting) FROM ${updates})`,
  );
  const rolledBackEffects =
    (await count(`${postings} p WHERE NOT EXISTS (SELECT 1 FROM ${transfers} t WHERE t.id = p.transfer)`)) +
    (await count(`${updates} u WHERE NOT ${hasPosting}`));
  const outOfOrder = await count(
    `(SELECT version, MAX(version) OVER (PARTITION BY account ORDER BY first_id) AS highest
      FROM (SELECT MIN(id) AS first_id, account, version FROM ${updates} u WHERE ${hasPosting} GROUP BY account, version) firsts
     ) applied WHERE version < highest`,
  );
  const wrongBalances = await count(
    `(SELECT account, SUM(amount) AS total FROM ${transfers} GROUP BY account) owed
     LEFT JOIN (SELECT account, MAX(id) AS id FROM ${updates} GROUP BY account) latest USING (account)
     LEFT JOIN ${updates} u ON u.id = latest.id
     WHERE NOT u.balance <=> owed.total`,
  );

  const [slowestMs = 0] = await row("SELECT MAX(applied_at - issued_at) FROM journeys");
  const faults: FaultReport[] = [];
  for (const { kind, target, at, restoredAt } of aftermath.faults) {
    // One that fails on purpose waits for its retry, fault or no fault.
    const [inFlight = 0, atStake = 0, recoveryMs = 0] = await row(
      `SELECT SUM(issued_at <= ?), SUM(committed_at <= ?), MAX(applied_at) - ? FROM journeys
       WHERE issued_at BETWEEN ? AND ? AND applied_at >= ? AND NOT fails_once`,
      [at, at, at, at - slowestMs, at + RECOVERY_WINDOW_MS, at],
    );
    const [atMs, restoredMs] = [at - aftermath.startedAt, restoredAt - at];
    faults.push({ kind, target, atMs, inFlight, atStake, restoredMs, recoveryMs });
  }
  await mysql.query("DROP TEMPORARY TABLE journeys");

  const broken = brokenPromises(aftermath, faults, [
    [lost, "committed transfers did not reach the last service"],
    [duplicated, "postings or updates are repeats"],
    [outOfOrder, "updates were applied after a later one of their account"],
    [rolledBackEffects, "postings or updates come from a transaction that was rolled back"],
    [wrongBalances, "accounts end with a balance that is not the sum of their transfers"],
    [await outboxRows(mysql, databases), "messages are stuck in an outbox"],
  ]);
  return { accepted, lost, duplicated, outOfOrder, rolledBackEffects, faults, broken };
}

export async function outboxRows(mysql: Connection, { payments, ledger }: Databases): Promise<number> {
  const [[found]] = await mysql.query<RowDataPacket[]>(
    "SELECT (SELECT COUNT(*) FROM ??.oncemq_outbox) + (SELECT COUNT(*) FROM ??.oncemq_outbox) AS total",
    [payments, ledger],
  );
  return Number(found?.total);
}
