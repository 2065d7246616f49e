// Runs in a pod, with nothing but an app's Secret: sends each payment twice, and charges for it through the kit.
// The charge adds an invoice to the outbox, and a gate stops a second copy of that.
import { connect, inbox, redisGuard, unguarded } from "../../../consumer-kit/index.ts";

async function main() {
  const kit = await connect();
  const outcomes: Record<string, string[]> = { payments: [], receipts: [] };
  const handled = { payments: 0, receipts: 0 };
  kit.on("outcome", ({ queue, status }) => outcomes[queue]?.push(status));
  const invoices: unknown[] = [];
  const until = async (holds: () => boolean) => {
    while (!holds()) await new Promise((go) => setTimeout(go, 50));
  };
  await kit.consume("invoices", { guard: unguarded() }, ({ messageId }) => void invoices.push(messageId));
  await kit.consume("payments", { guard: inbox() }, async (_, { publish }) => {
    handled.payments++;
    await publish("orders", "order.invoiced", {}, { messageId: "invoice-1" });
  });
  await kit.consume("receipts", { guard: redisGuard() }, () => void handled.receipts++);

  // The second copy comes after the first was acknowledged, so only the guards can stop it.
  for (const copies of [1, 2]) {
    await kit.publish("orders", "order.paid", { amount: 5 }, { messageId: "payment-1" });
    await until(() => Object.values(outcomes).every(({ length }) => length >= copies));
  }
  await until(() => invoices.includes("invoice-1"));
  for (const messageId of ["invoice-1", "invoice-2"]) await kit.publish("orders", "order.invoiced", {}, { messageId });
  await until(() => invoices.includes("invoice-2"));
  await kit.close();
  console.log(JSON.stringify({ handled, outcomes, invoices }));
}

void main();
