import { expect, test } from "vitest";
import { inbox, type Middleware, PermanentError, unguarded } from "../../../consumer-kit/index.ts";
import { openStack, withIds } from "./support/stack.ts";

const { line, depth, take } = await openStack();

test("middleware wraps handler runs and publishes, the first outermost, and can add headers", async () => {
  const q = await line();
  const steps: string[] = [];
  const named = (name: string): Middleware => ({
    async handle({ queue, messages }, next) {
      steps.push(`${name} ${queue === q.name} ${messages[0]!.headers.via}`);
      await next();
      steps.push(`/${name}`);
    },
    publish({ headers }, next) {
      headers.via = `${headers.via}${name}`;
      return next();
    },
  });
  const kit = await q.kit({ middleware: [named("a"), named("b")] });
  await kit.consume(q.name, { guard: unguarded() }, () => steps.push("handler"));
  const headers = { via: ">" };
  expect(await kit.publish(q.name, "go", {}, { headers })).toMatchObject({ status: "stored" });
  await kit.settled(1);
  expect(steps).toEqual(["a true >ab", "b true >ab", "handler", "/b", "/a"]);
  expect(headers).toEqual({ via: ">" });
});

test("middleware cannot turn a failure or a skipped call into a success", async () => {
  const q = await line({ retry: ["1h"] });
  const careless: Middleware = {
    async handle({ messages: [message] }, next) {
      if (message!.messageId === "swallows") await next().catch(() => {});
      if (message!.messageId === "forgets") void next();
      if (message!.messageId === "replaces") await next().catch(() => Promise.reject(new PermanentError("fatal")));
    },
    publish: () => {},
  };
  const kit = await q.kit({ middleware: [careless] });
  await kit.consume(q.name, { guard: inbox() }, async ({ messageId }, { tx }) => {
    await q.effect(tx, messageId);
    throw new Error("no luck");
  });
  await q.send(...withIds("swallows", "forgets", "skips", "replaces"));
  expect((await kit.settled(4)).sort()).toEqual(["parked:permanent", ...Array(3).fill("retried:handler-error")]);
  expect([await q.effects(), (await take(q.parked))[0]!.properties.messageId]).toEqual([[], "replaces"]);
  await expect(kit.publish(q.name, "go", {})).rejects.toThrow("without calling next()");
  expect(await depth(q.name)).toBe(0);
  await expect(q.kit({ middleware: [(() => {}) as never] })).rejects.toThrow("must be an object with a `handle`");
});
