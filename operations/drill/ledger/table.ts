import type { Connection } from "mysql2/promise";
import type { Transfer } from "./workload.ts";

/** One effect of a transfer. */
export interface Entry {
  transfer: number;
  amount: number;
  /** The id of the process that wrote it. */
  writer: number;
  /** In milliseconds since 1970. */
  writtenAt: number;
}

/** Nothing in it is unique to a transfer, so the table itself stops no repeat. */
export const LEDGER_SQL = `CREATE TABLE ledger (
  id BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
  transfer INT NOT NULL,
  amount INT NOT NULL,
  writer INT NOT NULL,
  written_at DATETIME(3) NOT NULL DEFAULT (UTC_TIMESTAMP(3))
) ENGINE=InnoDB`;

export async function writeEntries(mysql: Pick<Connection, "query">, transfers: Transfer[]): Promise<void> {
  const rows = transfers.map(({ id, amount }) => [id, amount, process.pid]);
  await mysql.query("INSERT INTO ledger (transfer, amount, writer) VALUES ?", [rows]);
}

/** Every entry, oldest first. */
export async function readEntries(mysql: Connection): Promise<Entry[]> {
  const [rows] = await mysql.query(
    `SELECT transfer, amount, writer, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', written_at) DIV 1000 AS writtenAt
     FROM ledger ORDER BY written_at, id`,
  );
  return rows as Entry[];
}
