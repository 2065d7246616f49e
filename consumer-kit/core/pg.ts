import type { Database, Row } from "./database.ts";

/** The parts of `pg` that the kit uses, written out so that a service without it still compiles. */
export interface PgQueryable {
  query(sql: string): Promise<{ rows: Row[]; rowCount: number | null }>;
}

export interface PgClient extends PgQueryable {
  release(destroy?: boolean): void;
  on(event: "error", listener: (error: Error) => void): unknown;
  off(event: "error", listener: (error: Error) => void): unknown;
}

export interface PgPool extends PgQueryable {
  connect(): Promise<PgClient>;
  readonly totalCount: number;
}

/** What `fromPg` returns. The kit's guards borrow connections from the pool themselves. */
export interface PgDatabase extends Database<PgQueryable> {
  readonly pgPool: PgPool;
}
