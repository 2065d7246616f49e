/** Handles one message with no outbox, and then turns one on. After each, it prints the kit's files that are loaded. */
import { once } from "node:events";
import { Session } from "node:inspector";
import { connect, inbox } from "../../../../consumer-kit/index.ts";

function printLoaded() {
  const session = new Session();
  const files: string[] = [];
  session.connect();
  session.on("Debugger.scriptParsed", ({ params }) => files.push(...params.url.split("/consumer-kit/").slice(1)));
  session.post("Debugger.enable");
  session.disconnect();
  console.log(JSON.stringify(files.filter((file) => !import.meta.url.endsWith(file))));
}

const queue = process.argv[2]!;
const kit = await connect({ metrics: true });
const handled = once(kit, "outcome");
await kit.consume(queue, { guard: inbox() }, ({ messageId }, { tx }) =>
  tx.execute("INSERT INTO effects (queue, id) VALUES (?, ?)", [queue, messageId!]),
);
await handled;
await kit.close();
printLoaded();

await (await connect({ relay: false })).close();
printLoaded();
