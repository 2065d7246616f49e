// Parcel status: each update has a version, so a repeat is stale and one that overtook another waits its turn.
import { createPool } from "mysql2/promise";
import { connect, versioned } from "oncemq/consumer-kit";
import { z } from "zod";
import { runUntilStopped } from "./service.ts";

const pool = createPool(process.env.MYSQL_URL ?? "");
await pool.query(`CREATE TABLE IF NOT EXISTS parcels (
  id VARCHAR(64) COLLATE utf8mb4_0900_bin PRIMARY KEY,
  version INT NOT NULL,
  history JSON NOT NULL
)`);

const kit = await connect({ mysql: pool });
runUntilStopped(kit, () => pool.end());

const schema = z.object({ parcel: z.string(), version: z.int(), status: z.string() });
const guard = versioned<z.infer<typeof schema>>({
  table: "parcels",
  id: (m) => m.body.parcel,
  version: (m) => m.body.version,
  create: () => ({ history: "[]" }),
});
await kit.consume("shipments", { guard, schema }, async ({ body }, { tx }) => {
  await tx.execute("UPDATE parcels SET history = JSON_ARRAY_APPEND(history, '$', ?) WHERE id = ?", [
    body.status,
    body.parcel,
  ]);
});
