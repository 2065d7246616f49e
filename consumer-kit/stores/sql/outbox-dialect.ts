/** Adds that are under way at the same time in one transaction. */
export interface AddGroup {
  readonly id: number;
  /** No other add was under way when this one began. */
  readonly isFirst: boolean;
}

/** The parts of the outbox's statements that differ between MySQL and PostgreSQL. */
export interface OutboxDialect {
  /** The database's clock, plus some milliseconds. */
  readonly time: (plusMs?: number) => string;
  /** Whole milliseconds from now until a time. Negative for the past. */
  readonly msUntil: (time: string) => string;
  /** A text or binary column in hex, which no connection's character set can change. */
  readonly textAsHex: (column: string) => string;
  readonly bytesAsHex: (column: string) => string;
  /** The name of the connection's database. */
  readonly database: string;
  /** Locks one row of `oncemq_outbox_locks` until the transaction ends, and creates it if needed. */
  readonly lock: (slot: number) => string;
  /**
   * The statements that lock `slot`, if there is one, and then insert a row. They are sent together, so the insert
   * must do nothing if this lock, or an earlier one of the group, has failed.
   */
  readonly add: (insert: (...conditions: string[]) => string, slot: number | undefined, group: AddGroup) => string[];
  /** Makes a query read the table through one of its indexes. */
  readonly through: (index: "by_next_try" | "by_due") => string;
  /** These three touch only the rows with the given ids, and so never wait for an uncommitted row. */
  readonly select: (column: string, ids: string[]) => string;
  readonly update: (changes: string, ids: string[], condition?: string) => string;
  readonly delete: (ids: string[]) => string;
  /** Selects `column` from the first `limit` rows of each order key. The keys are in hex. */
  readonly firstOfKeys: (column: string, keys: string[], limit: number) => string;
}
