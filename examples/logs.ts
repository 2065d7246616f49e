// Logs: the content is the key, and a rare repeat is harmless, so a cache in this process is enough.
import { cache, connect, fingerprint } from "oncemq/consumer-kit";
import { runUntilStopped } from "./service.ts";

const kit = await connect();
runUntilStopped(kit);

await kit.consume<string>("audit", { guard: cache({ maxKeys: 100_000 }), key: fingerprint(), decode: "text" }, (m) => {
  console.log(`log: ${m.body}`);
});
