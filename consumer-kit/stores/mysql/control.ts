import type { Connection, TransactionControl } from "../sql/dialect.ts";

export function control(connection: Connection): TransactionControl {
  return {
    async begin(sql, { readCommitted }) {
      const open = connection.inTransaction;
      connection.inTransaction = false;
      if (open && !readCommitted) return;
      if (open) await sql.write("COMMIT");
      if (readCommitted) await sql.write("SET TRANSACTION ISOLATION LEVEL READ COMMITTED");
      await sql.write("BEGIN");
    },
    async commit(sql, chain) {
      await sql.write(chain ? "COMMIT AND CHAIN" : "COMMIT");
      connection.inTransaction = chain;
    },
    async rollback(sql) {
      await sql.write("ROLLBACK");
    },
  };
}
