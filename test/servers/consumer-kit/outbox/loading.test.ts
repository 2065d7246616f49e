import { expect, test } from "vitest";
import { runScript } from "../support/processes.ts";
import { openStack } from "../support/stack.ts";

const { line, rows } = await openStack();

test("a service without an outbox loads none of its code, and needs no table", async () => {
  const q = await line();
  await q.send({ messageId: "a" });
  const { lines, errors, ended } = runScript(new URL("plain-service.ts", import.meta.url), q.env, q.name);
  expect([await ended, errors, await q.effects()]).toEqual([0, [], ["a"]]);
  const [without, withOutbox] = lines.map((line) => JSON.parse(line) as string[]);
  expect(without).toContain("guards/inbox.ts");
  expect(without!.filter((file) => file.includes("outbox"))).toEqual([]);
  expect(withOutbox).toContain("outbox/relay.ts");
  expect(await rows("SHOW TABLES LIKE '%outbox%'")).toEqual([]);
});
