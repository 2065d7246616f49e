import { expect, test } from "vitest";
import { serverUrl } from "../../../../consumer-kit/core/urls.ts";
import { connect } from "../../../../consumer-kit/index.ts";

const passwords = [
  "2024#x",
  "2024/x",
  "2024?x",
  "2024?x=y",
  "#2024",
  "/2024",
  "a2024#x",
  "a@2024#x",
  "a@b2024/x",
  "a@b2024?x",
];

test.for(passwords)("the unencoded password %s is refused, and not shown", (password) => {
  for (const text of [
    `amqp://u:${password}@127.0.0.1:1/shop`,
    `redis://:${password}@localhost`,
    `mysql://u:${password}@127.0.0.1/db`,
  ]) {
    const parse = () => serverUrl("URL", text, ["amqp", "redis", "mysql"]);
    expect(parse).toThrow("its password has one of");
    expect(parse).not.toThrow("2024");
  }
});

test("so is a comma in a password of AMQP_URLS", async () => {
  const error = await connect({ env: { AMQP_URLS: "amqp://localhost:1,x2024@127.0.0.1:1" } }).catch((thrown) => thrown);
  expect(error.message).toContain("comma");
  expect(error.message).not.toContain("2024");
});

test.for(["amqp://u:a@b@host/shop", "amqp://u:p@host/team@prod", "amqp://u:2024%23x@host", "amqp://u:p@host?a=b@c.d"])(
  "%s is accepted",
  (text) => expect(serverUrl("URL", text, ["amqp"]).hostname).toBe("host"),
);
