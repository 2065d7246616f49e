import fc from "fast-check";
import { expect, test, vi } from "vitest";
import { fingerprint } from "../../../../consumer-kit/core/fingerprint.ts";
import { readKey } from "../../../../consumer-kit/core/keys.ts";
import { outgoing } from "../../../../consumer-kit/publisher/outgoing.ts";
import { inboxId } from "../../../../consumer-kit/core/records.ts";
import { message } from "../messages.ts";

test.each([
  [undefined, "is missing"],
  [null, "is missing"],
  [" ", "is empty"],
  [2 ** 53, "may have been rounded"],
  [1.5, "may have been rounded"],
  [{}, "must be text or an integer"],
  [[], "must be text or an integer"],
  [["a", undefined], "is missing"],
  ["order-undefined", "built from a missing field"],
  ["\ud800", "not valid Unicode"],
])("the key %j is refused: it %s", (key, why) => {
  expect(() => readKey(message(), () => key as never)).toThrow(why);
});

test("every 64-bit integer in a body is read exactly, and digits in text are left alone", () => {
  const exact = fc.property(fc.bigInt(-(2n ** 63n), 2n ** 64n), (id) => {
    const read = message({}, `{"note":"a \\" ${id}","id":${id}}`);
    expect([readKey(read, (m) => m.body.id), read.body.note]).toEqual([String(id), `a " ${id}`]);
  });
  fc.assert(exact, { seed: 1 });
});

test("a body with a byte order mark reads as one without", () => {
  expect(message({}, '\ufeff{"n":1}\r\n').body).toEqual({ n: 1 });
});

test("a colon cannot move a key into another consumer's scope", () => {
  expect(inboxId("a:b", "c")).not.toBe(inboxId("a", "b:c"));
});

test("a fingerprint refuses a header that may have been rounded", () => {
  expect(() => readKey(message({ headers: { id: 2 ** 60 } }), fingerprint())).toThrow('header "id" cannot be read');
});

test("message ids stay unique and in order when the clock steps back", ({ onTestFinished }) => {
  onTestFinished(() => void vi.useRealTimers());
  const start = Date.now();
  const ids = Array.from({ length: 10_000 }, (_, i) => {
    vi.setSystemTime(start - (i % 2) * 60_000);
    return outgoing("x", "k", {}, {}).messageId;
  });
  expect(ids).toEqual([...new Set(ids)].sort());
});
