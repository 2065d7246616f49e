import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { expect, onTestFinished, test } from "vitest";
import { api } from "../../infra/clients/management.ts";
import { tally, watchedKit } from "../servers/consumer-kit/support/stack.ts";
import { rabbitmqctl } from "../servers/infra/plugins/node.ts";
import { privateBroker } from "../support/servers.ts";

const MIB = 2 ** 20;

function heldBytes() {
  setFlagsFromString("--expose-gc");
  const gc = runInNewContext("gc");
  // The second collection waits until the first has freed its buffers.
  gc();
  gc();
  return process.memoryUsage().arrayBuffers;
}

test("during a memory alarm the publisher holds about maxPendingBytes, and it resumes afterwards", async () => {
  const broker = await privateBroker({ plugin: "none" });
  onTestFinished(broker.remove);
  const setWatermark = (share: string) => rabbitmqctl(broker.servers[0]!, "set_vm_memory_high_watermark", share);
  await broker.management.put(api`queues/${"/"}/jobs`, { durable: true });
  const kit = await watchedKit({ env: {}, amqp: broker.amqpUrls(), publisher: { maxPendingBytes: 64 * MIB } });
  const body = Buffer.alloc(MIB);
  const publish = (timeoutMs: number) =>
    kit.publish("", "jobs", body, { timeoutMs }).then(
      ({ status }) => status,
      ({ code }) => code as string,
    );
  expect(await publish(30_000)).toBe("stored");

  await setWatermark("0.00001");
  await expect.poll(async () => (await publish(20), kit.ready)).toBe(false);
  const before = heldBytes();
  const results: string[] = [];
  for (let round = 0; round < 20; round++) {
    results.push(...(await Promise.all(Array.from({ length: 25 }, () => publish(20)))));
  }
  expect(tally(results)).toEqual({ timeout: 500 });
  expect(heldBytes() - before).toBeLessThan(64 * MIB);

  await setWatermark("0.6");
  expect(await publish(60_000)).toBe("stored");
}, 180_000);
