import { expect, onTestFinished, test } from "vitest";
import { findingsOf, imports, predictsRefusal, textOf } from "../servers/operations/inputs/import.ts";
import { privateBroker } from "../support/servers.ts";

test("check and the broker refuse the same consistent-hash exchanges and bindings", async () => {
  const env = { RABBITMQ_ENABLED_PLUGINS: "rabbitmq_management,rabbitmq_consistent_hash_exchange" };
  const broker = await privateBroker({ plugin: "none", env });
  onTestFinished(() => broker.remove());
  const cases: [key: string | undefined, args: object, taken: boolean][] = [
    ["1", {}, true],
    ["+010", { "hash-property": "message_id" }, true],
    ["", {}, false],
    [undefined, {}, false],
    ["0", {}, false],
    ["order.paid", {}, false],
    ["1", { "hash-property": "type" }, false],
    ["1", { "hash-property": "message_id", "hash-header": "id" }, false],
  ];
  for (const [i, [key, args, taken]] of cases.entries()) {
    const [vhost, name] = ["/", `n${i}`];
    const text = textOf({
      exchanges: [{ vhost, name, type: "x-consistent-hash", arguments: args }],
      queues: [{ vhost, name }],
      bindings: [{ vhost, source: name, destination: name, destination_type: "queue", routing_key: key }],
    });
    expect([await imports(broker, text), !predictsRefusal(await findingsOf(text))], text).toEqual([taken, taken]);
  }
});
