// npx oncemq env --app checkout > checkout.env
// node --env-file checkout.env --import tsx publisher.mts
import { connect } from "oncemq/consumer-kit";

const kit = await connect();
const payment = { paymentId: "payment-1", amount: 100 };

// The broker stops the second copy while the first is queued. Once that is gone, the consumer's inbox stops it.
for (const copy of ["first", "second"]) {
  const { status } = await kit.publish("orders", "order.paid", payment, { messageId: payment.paymentId });
  console.log(`${copy} copy: ${status}`);
}
await kit.close();
