import { describe, expect, test } from "vitest";
import { inbox, PublishError } from "../../../../consumer-kit/index.ts";
import { uniqueName } from "../../../support/servers.ts";
import { openStack } from "../support/stack.ts";

const { line, deploy, depth, take } = await openStack();
const dedupe = { window: "10m", maxKeys: 1000 };
const GATED = { type: "quorum", dedupe };

const outcome = (publish: Promise<{ status: string }>) =>
  publish.then(
    ({ status }) => status,
    (error) => (error instanceof PublishError ? error.code : Promise.reject(error)),
  );

/** A fanout exchange with a gated queue and one other queue. */
async function beside(other: object) {
  const name = uniqueName();
  const [gated, sibling] = [`${name}-gated`, `${name}-sibling`];
  const bind = { [name]: "" };
  const deployed = await deploy({
    exchanges: { [name]: { type: "fanout" } },
    queues: { [gated]: { ...GATED, bind }, [sibling]: { ...other, bind } },
  });
  const kit = await deployed.kit();
  return { gated, sibling, publish: (options = {}) => outcome(kit.publish(name, "", {}, options)) };
}

describe("a quorum queue with dedupe", () => {
  test("stores one copy, also of a resend and after the first was consumed, and lets a retry through", async () => {
    const q = await line({ ...GATED, retry: ["10ms"] });
    const kit = await q.kit();
    const publish = (options = {}) => outcome(kit.publish(q.name, "go", {}, { messageId: "a", ...options }));
    expect([await publish(), await publish(), await publish({ resend: true })]).toEqual(["stored", "stored", "stored"]);
    expect(await depth(q.name)).toBe(1);

    let attempts = 0;
    const handler = () => void (++attempts === 1 && expect.fail("the first attempt fails"));
    const consumer = await kit.consume(q.name, { guard: inbox() }, handler);
    await expect.poll(() => kit.labels()).toContain("processed");
    await consumer.close();
    expect([attempts, await publish(), await depth(q.name)]).toEqual([2, "stored", 0]);
  });

  test("keeps the key on the resends of a refused publish, so the queue that took it has one copy", async () => {
    const { gated, sibling, publish } = await beside({ maxLength: 1 });
    await publish();
    expect(await Promise.all([publish({ messageId: "b" }), publish()])).toEqual(["refused", "refused"]);
    await take(sibling);
    expect(await publish({ messageId: "b", resend: true })).toBe("stored");
    expect([await depth(gated), await depth(sibling)]).toEqual([3, 1]);
  });

  test("beside a classic dedup queue, takes a nack neither for a refusal nor for a duplicate", async () => {
    const { gated, publish } = await beside({ dedupe: true });
    expect([await publish({ messageId: "a" }), await publish({ messageId: "a" })]).toEqual(["stored", "unproven"]);
    expect(await depth(gated)).toBe(1);
    expect(await publish({ messageId: "a", resend: true })).toBe("stored");
  });

  test("behind a dedup exchange, resends without the key that the exchange remembers", async () => {
    const q = await line(GATED, { dedupe });
    const kit = await q.kit();
    const publish = (options = {}) => outcome(kit.publish(q.name, "go", {}, { messageId: "a", ...options }));
    expect([await publish(), await publish(), await publish({ resend: true })]).toEqual([
      "stored",
      "duplicate",
      "stored",
    ]);
    expect(await depth(q.name)).toBe(2);
  });
});
