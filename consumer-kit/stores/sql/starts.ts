import { hash } from "node:crypto";
import type { StartCounter } from "../../core/guard.ts";
import { inboxId } from "../../core/records.ts";
import type { SqlStore } from "./store.ts";

const MAX_STARTS = 20;
const KEPT_SECONDS = 86_400;

/** A real key's id is the hash of a text that begins with a digit, so none is ever one of these. */
function startIds(consumer: string, key: string): string[] {
  const id = inboxId(consumer, key);
  return Array.from({ length: MAX_STARTS }, (_, i) => hash("sha256", `start:${i + 1}:${id}`));
}

/** Counts a key's starts, up to 20, as one expiring row of the inbox table for each. `table` is quoted. */
export function sqlStartCounter(store: SqlStore, table: string, consumer: string): StartCounter {
  const { inbox } = store.dialect;
  return {
    count: (key) =>
      store.transaction(async (sql) => {
        const ids = startIds(consumer, key);
        for (const [i, id] of ids.entries()) if (await inbox.addIfNew(sql, table, id, KEPT_SECONDS)) return i + 1;
        return MAX_STARTS;
      }),
    // Most of these rows do not exist, and a stricter level would lock the gaps that new keys need.
    forget: (key) =>
      store.transaction((sql) => inbox.remove(sql, table, startIds(consumer, key)), { readCommitted: true }),
  };
}
