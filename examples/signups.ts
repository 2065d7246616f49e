// Sign-up: the member's own row is the record. It also shows when an earlier attempt stopped halfway.
import { mkdir, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { createPool } from "mysql2/promise";
import { connect, uniqueColumn } from "oncemq/consumer-kit";
import { z } from "zod";
import { runUntilStopped } from "./service.ts";

/** Stands for any system that MySQL cannot roll back. */
const mailboxes = process.env.MAILBOXES ?? ".tmp/mailboxes";
await mkdir(mailboxes, { recursive: true });

const pool = createPool(process.env.MYSQL_URL ?? "");
await pool.query(`CREATE TABLE IF NOT EXISTS members (
  email VARCHAR(255) COLLATE utf8mb4_0900_bin PRIMARY KEY,
  name TEXT NOT NULL,
  points INT NOT NULL DEFAULT 0,
  welcomed_at DATETIME(3) NULL
)`);

const kit = await connect({ mysql: pool });
runUntilStopped(kit, () => pool.end());

const schema = z.object({ email: z.email(), name: z.string() });
const guard = uniqueColumn<z.infer<typeof schema>>({
  table: "members",
  column: "email",
  finishedColumn: "welcomed_at",
  values: (m) => ({ name: m.body.name }),
});
await kit.consume("signups", { guard, schema, key: (m) => m.body.email }, async ({ body }, { tx, state }) => {
  const mailbox = join(mailboxes, encodeURIComponent(body.email));
  if (state === "half-finished") await rm(mailbox, { force: true });
  await writeFile(mailbox, `Welcome, ${body.name}\n`, { flag: "a" });
  await tx.execute("UPDATE members SET points = points + 100 WHERE email = ?", [body.email]);
});
