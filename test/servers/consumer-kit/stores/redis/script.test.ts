import fc from "fast-check";
import { Redis } from "ioredis";
import { expect, onTestFinished, test } from "vitest";
import { RedisScript } from "../../../../../consumer-kit/stores/redis/script.ts";
import { LOOPBACK } from "../../../../../infra/targets/local/ports.ts";
import { sharedRedis, uniqueName } from "../../../../support/servers.ts";

const SETTINGS = { leaseMs: 600_000, retentionMs: 3_600_000, timeoutMs: 60_000, replicas: 0 };
const KEYS = ["a", "b", "c"];

const step = fc.record({
  name: fc.constantFrom("claim", "complete", "renew", "release"),
  key: fc.constantFrom(...KEYS),
  token: fc.constantFrom("one", "two"),
  hash: fc.constantFrom(undefined, "ff"),
});

/** What one operation does to the records, and its reply. */
function model(
  records: Map<string, string>,
  { name, key, token, hash }: typeof step extends fc.Arbitrary<infer T> ? T : never,
) {
  const [found, mine, done] = [records.get(key), `p:${token}`, `c:${hash ?? ""}`];
  if (name === "claim") return found && found !== mine ? found : (records.set(key, mine), 1);
  if (name === "complete" && (!found || found === mine)) records.set(key, done);
  if (name === "release" && found === mine) records.delete(key);
  return Number(found === mine);
}

test.for([
  ["with MSETEX", "+msetex"],
  ["without MSETEX, as before Redis 8.4", "-msetex"],
])("operations that share a call act as if they ran one by one, %s", async ([, rule]) => {
  const { spec } = await sharedRedis();
  const [username, address] = [uniqueName(), { host: LOOPBACK, port: spec.ports[0], password: spec.password }];
  const admin = new Redis(address);
  await admin.call("ACL", "SETUSER", username, "on", `>${spec.password}`, "~*", "+@all", rule!);
  const client = new Redis({ ...address, username });
  onTestFinished(() => [admin, client].forEach((each) => each.disconnect()));
  await client.ping();
  const script = new RedisScript(client, SETTINGS);

  const property = fc.asyncProperty(fc.array(fc.array(step), { minLength: 1, maxLength: 4 }), async (calls) => {
    const [prefix, records] = [uniqueName(), new Map<string, string>()];
    for (const steps of calls) {
      const replies = steps.map(({ name, key, token, hash }) =>
        script.run(name, prefix + key, token, name === "complete" ? hash : undefined),
      );
      expect(await Promise.all(replies)).toEqual(steps.map((each) => model(records, each)));
    }
    for (const key of KEYS) {
      const record = records.get(key) ?? null;
      expect(await admin.get(prefix + key)).toBe(record);
      const lifeMs = record?.startsWith("p:") ? SETTINGS.leaseMs : SETTINGS.retentionMs;
      if (record)
        expect(Math.ceil((await admin.pttl(prefix + key)) / SETTINGS.leaseMs)).toBe(lifeMs / SETTINGS.leaseMs);
    }
  });
  await fc.assert(property, { seed: 1, numRuns: 200 });
});
