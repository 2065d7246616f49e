import { expect, test } from "vitest";
import { supervise } from "../../servers/consumer-kit/consumer/support/supervisor.ts";
import { ids, openStack } from "../../servers/consumer-kit/support/stack.ts";
import { scratchDir } from "../../support/servers.ts";

const { line, depth, take } = await openStack();

test.each([
  { type: "quorum", guard: "inbox", at: [0], dies: "in the handler" },
  { type: "classic", guard: "inbox", at: [50], dies: "in the handler" },
  // After each death the message is first busy, until the dead process's lease has run out.
  { type: "classic", guard: "redis", at: [0], dies: "in the handler" },
  { type: "classic", guard: "none", at: [0], dies: "in the decoder" },
  { type: "classic", guard: "none", at: [0], dies: "in the handler", redis: false },
  { type: "quorum", guard: "inbox", at: [0], dies: "in the handler", ordered: true },
  // Together these take more restarts than the queue's delivery limit allows.
  { type: "quorum", guard: "inbox", at: [0, 1, 2, 3], dies: "in the handler" },
] as const)("only the message that kills the process is parked: %j", async ({ type, at, redis, ...behaviour }: any) => {
  const q = await line({ type, ordered: behaviour.ordered });
  const all = ids(100);
  const poison = all.filter((_, i) => at.includes(i));
  await q.send(...all.map((messageId) => ({ messageId, body: poison.includes(messageId) ? "poison" : {} })));
  const { REDIS_SENTINELS, ...withoutRedis } = q.env;
  const env = { ...(redis === false ? withoutRedis : q.env), TMPDIR: scratchDir() };
  const innocent = all.filter((id) => !poison.includes(id));

  const done = async () => (await depth(q.parked)) >= at.length && new Set(await q.effects()).size >= innocent.length;
  await supervise(env, { queue: q.name, ...behaviour }, done);

  const effects = await q.effects();
  expect(behaviour.guard === "inbox" ? effects : [...new Set(effects)]).toEqual(innocent);
  const parked = (await take(q.parked, at.length)).map(({ properties }) => properties);
  expect(parked.map(({ messageId }) => messageId).sort()).toEqual(poison);
  expect(parked[0]!.headers!["x-oncemq-error"]).toMatch(/^The process died \d+ times/);
  expect([await depth(q.name), await depth(q.parked)]).toEqual([0, 0]);
});
