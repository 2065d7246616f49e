// Runs in a pod, with nothing but an app's Secret: sends each payment twice, and charges for it through the kit.
import { connect, inbox, redisGuard } from "../../../consumer-kit/index.ts";

async function main() {
  const kit = await connect();
  const outcomes: Record<string, string[]> = { payments: [], receipts: [] };
  const handled = { payments: 0, receipts: 0 };
  kit.on("outcome", ({ queue, status }) => outcomes[queue]!.push(status));
  await kit.consume("payments", { guard: inbox() }, () => void handled.payments++);
  await kit.consume("receipts", { guard: redisGuard() }, () => void handled.receipts++);

  // The second copy comes after the first was acknowledged, so only the guards can stop it.
  for (const copies of [1, 2]) {
    await kit.publish("orders", "order.paid", { amount: 5 }, { messageId: "payment-1" });
    while (Object.values(outcomes).some(({ length }) => length < copies)) await new Promise((go) => setTimeout(go, 50));
  }
  await kit.close();
  console.log(JSON.stringify({ handled, outcomes }));
}

void main();
