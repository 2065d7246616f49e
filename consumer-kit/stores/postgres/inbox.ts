import type { InboxStatements } from "../sql/dialect.ts";

/** Every id and hash here is hex of the kit's own making. */
const bytes = (hex: string | undefined): string => (hex ? `decode('${hex}','hex')` : "NULL");

export const inbox: InboxStatements = {
  async record(sql, table, keys, seconds) {
    const expiry = `now() + interval '${seconds} seconds'`;
    const values = keys.map(({ id, payloadHash }) => `(${bytes(id)},${bytes(payloadHash)},${expiry})`);
    const inserted = await sql.read(
      `INSERT INTO ${table} (id, payload_hash, expires_at) VALUES ${values.join(",")} ` +
        "ON CONFLICT (id) DO NOTHING RETURNING encode(id, 'hex') AS id",
    );
    const fresh = new Set(inserted.map(({ id }) => id));
    const repeats = keys.filter(({ id }) => !fresh.has(id));
    const recorded = new Map<string, string | undefined>(repeats.map(({ id }) => [id, undefined]));
    if (!repeats.some(({ payloadHash }) => payloadHash)) return recorded;
    const found = await sql.read(
      `SELECT encode(id, 'hex') AS id, encode(payload_hash, 'hex') AS hash FROM ${table} ` +
        `WHERE id IN (${repeats.map(({ id }) => bytes(id)).join(",")})`,
    );
    for (const { id, hash } of found) recorded.set(id as string, (hash as string | null) ?? undefined);
    return recorded;
  },

  prune: (sql, table, limit) =>
    sql.write(
      `DELETE FROM ${table} WHERE id = ANY (ARRAY(SELECT id FROM ${table} WHERE expires_at < now() ` +
        `ORDER BY expires_at LIMIT ${limit} FOR UPDATE SKIP LOCKED))`,
    ),

  async addIfNew(sql, table, id, seconds) {
    const values = `(${bytes(id)}, now() + interval '${seconds} seconds')`;
    return (await sql.write(`INSERT INTO ${table} (id, expires_at) VALUES ${values} ON CONFLICT (id) DO NOTHING`)) > 0;
  },

  async remove(sql, table, ids) {
    await sql.write(`DELETE FROM ${table} WHERE id IN (${ids.map(bytes).join(",")})`);
  },
};
