import { expect, test } from "vitest";
import { draw } from "../../../operations/drill/random.ts";
import { service } from "../../servers/consumer-kit/consumer/support/supervisor.ts";
import { ids, openStack } from "../../servers/consumer-kit/support/stack.ts";

const { line, depth, rows } = await openStack();

test("100 keys of 100 updates apply once and in order, through failures, a kill and a rolling restart", async () => {
  const q = await line({ type: "quorum", ordered: true, retry: ["20ms", "50ms"] });
  let draws = 0;
  const random = () => draw(14, draws++);
  const [keys, versions] = [ids(100, "k"), ids(100, "")];
  const next = new Map(keys.map((key) => [key, 0]));
  const messages = [];
  while (next.size > 0) {
    const [key, n] = [...next][Math.floor(random() ** 2 * next.size)]!;
    if (n === 99) next.delete(key);
    else next.set(key, n + 1);
    const failures = random() < 0.02 ? 1 + Math.floor(random() * 2) : 0;
    messages.push({ messageId: `${key}-${versions[n]}`, body: { delayMs: Math.floor(random() * 5), failures } });
  }

  async function start() {
    const instance = service(q.env, { queue: q.name, guard: "inbox", ordered: true });
    await expect.poll(() => instance.lines).toContain("ready");
    return instance;
  }
  const applied = async () =>
    (await rows("SELECT id FROM effects WHERE queue = ? ORDER BY n", [q.name])).map((row) => row.id);
  const instances = [await start(), await start()];
  for (const [step, signal] of (["SIGKILL", "SIGTERM", "SIGTERM", "SIGKILL"] as const).entries()) {
    // The oldest instance is the active one, and it is stopped while it has a backlog.
    await q.send(...messages.slice(step * 2500, (step + 1) * 2500));
    const active = instances.shift()!;
    await expect.poll(() => active.lines.length).toBeGreaterThan(500);
    active.child.kill(signal);
    expect(await active.ended).toBe(signal === "SIGKILL" ? signal : 0);
    expect((await applied()).length).toBeLessThan((step + 1) * 2500);
    instances.push(await start());
  }

  await expect.poll(async () => (await applied()).length, { interval: 500, timeout: 120_000 }).toBe(10_000);
  const effects: string[] = await applied();
  for (const key of keys) {
    expect(effects.filter((id) => id.startsWith(key))).toEqual(versions.map((version) => `${key}-${version}`));
  }
  // Had the keys run one after another, the effects would be in the order of publishing.
  expect(effects).not.toEqual(messages.map(({ messageId }) => messageId));
  expect(await depth(q.parked)).toBe(0);
});
