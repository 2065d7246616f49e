// Publishes messages for the four consumers. Each repeat has a new message id, so the broker lets it through.
import { connect } from "oncemq/consumer-kit";

const payment = { paymentId: "pay-1", account: "ada", cents: 2500 };
const parcel = (version: number, status: string): object => ({ parcel: "parcel-1", version, status });
const member = { email: "ada@example.com", name: "Ada" };

const messages: [exchange: string, routingKey: string, body: unknown][] = [
  ["orders", "order.paid", payment],
  ["orders", "order.paid", payment],
  ["orders", "order.paid", { paymentId: "pay-2", account: "nobody", cents: 100 }],
  ["tracking", "parcel.moved", parcel(1, "packed")],
  ["tracking", "parcel.moved", parcel(3, "delivered")],
  ["tracking", "parcel.moved", parcel(2, "shipped")],
  ["tracking", "parcel.moved", parcel(1, "packed")],
  ["accounts", "user.signed-up", member],
  ["accounts", "user.signed-up", member],
  ["logs", "", Buffer.from("12:00:01 ada logged in")],
  ["logs", "", Buffer.from("12:00:01 ada logged in")],
  ["logs", "", Buffer.from("12:00:07 ada logged out")],
];

const kit = await connect();
try {
  for (const [exchange, routingKey, body] of messages) {
    const { status, messageId } = await kit.publish(exchange, routingKey, body);
    console.log(`${status} ${messageId} to ${exchange}`);
  }
} finally {
  await kit.close();
}
