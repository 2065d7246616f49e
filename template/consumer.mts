// npx oncemq env --app billing > billing.env
// node --env-file billing.env --import tsx consumer.mts
import { createConnection } from "mysql2/promise";
import { connect, inbox, type Transaction } from "oncemq/consumer-kit";

interface Payment {
  paymentId: string;
  amount: number;
}

// In a real service, this is a migration.
const mysql = await createConnection({ uri: process.env.MYSQL_URL });
await mysql.query("CREATE TABLE IF NOT EXISTS charges (payment_id VARCHAR(64) NOT NULL, amount INT NOT NULL)");
await mysql.end();

const kit = await connect();
kit.on("outcome", ({ key, status }) => console.log(`${key}: ${status}`));
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => void kit.close());

// What the handler writes through `tx` is committed with the message's key, and so exactly once.
await kit.consume<Payment, { tx: Transaction }>("payments", { guard: inbox() }, async ({ body }, { tx }) => {
  await tx.execute("INSERT INTO charges VALUES (?, ?)", [body.paymentId, body.amount]);
});
