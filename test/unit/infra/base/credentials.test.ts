import { expect, test } from "vitest";
import {
  generationOf,
  mysqlUser,
  rabbitmqUser,
  redisUser,
  refuseRollback,
} from "../../../../infra/base/credentials.ts";

test("the users' names are stored, so they stay as they are", () => {
  const users = (n: number) => [rabbitmqUser("shop", "billing", n), mysqlUser("billing", n), redisUser("billing", n)];
  expect(users(1)).toEqual(["shop.billing", "billing", "app.billing"]);
  expect(users(2)).toEqual(["shop.billing.2", "billing.2", "app.billing.2"]);
});

test("long apps get MySQL users that fit and differ", () => {
  const users = ["a", "b"].flatMap((end) => [1, 2, 9999].map((n) => mysqlUser("x".repeat(31) + end, n)));
  expect(new Set(users).size).toBe(6);
  expect(Math.max(...users.map(({ length }) => length))).toBe(32);
});

test("a RabbitMQ user's generation is read for its own app only", () => {
  const users = ["v.1.billing", "v.1.billing.12", "v.1.billing-eu.2", "v.2.billing"];
  expect(users.map((user) => generationOf(user, "v.1", "billing"))).toEqual([1, 12, undefined, undefined]);
});

test.each([
  [[1], []],
  [[2, 3], []],
  [[1, 2], [1]],
  [
    [1, 2],
    [1, 2],
  ],
  [[2], [1, 2]],
  [
    [2, 3],
    [1, 2],
  ],
])("generations %j may follow %j", (wanted, deployed) => {
  expect(() => refuseRollback("billing", wanted, deployed)).not.toThrow();
});

test.each([
  [[1], [1, 2], '{"generation":2,"keepPrevious":true}'],
  [[1], [2], '{"generation":2,"keepPrevious":false}'],
  [[1, 2], [2], '{"generation":2,"keepPrevious":false}'],
])("generations %j may not follow %j", (wanted, deployed, fix) => {
  expect(() => refuseRollback("billing", wanted, deployed)).toThrow(fix);
});
