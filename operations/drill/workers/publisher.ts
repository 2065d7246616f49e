/** A publisher process. It keeps nothing: the drill is its outbox, and hands it again whatever it did not get accepted. */
import { PublishError } from "../../../consumer-kit/index.ts";
import { ROUTES, ROUTING_KEY } from "../ledger/workload.ts";
import { openKit, reach, report, serve } from "./inside.ts";
import type { Send } from "./protocol.ts";

const kit = await openKit();

async function publish({ ticket, transfer, resend }: Send): Promise<void> {
  try {
    const options = { messageId: String(transfer.id), resend };
    const result = await kit.publish(ROUTES[transfer.route].exchange, ROUTING_KEY, transfer, options);
    // The broker has this message and the outbox does not know, while later ones are still on their way.
    reach("before a confirm is noted");
    report({ is: "accepted", ticket, stoppedBy: result.status === "duplicate" ? `dedup-${result.layer}` : undefined });
  } catch (error) {
    if (!(error instanceof PublishError)) throw error;
    report({ is: "refused", ticket });
  }
}

await serve(kit, (order) => order.is === "send" && order.sends.forEach((send) => void publish(send)));
