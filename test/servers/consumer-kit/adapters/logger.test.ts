import { pino } from "pino";
import { expect, test } from "vitest";
import { z } from "zod";
import { inbox } from "../../../../consumer-kit/index.ts";
import { relay } from "../support/proxy.ts";
import { openStack } from "../support/stack.ts";

const { line } = await openStack();

function pinoLines() {
  const lines: any[] = [];
  return { lines, logger: pino({ base: undefined }, { write: (text) => lines.push(JSON.parse(text)) }) };
}

test("retries and parked messages are logged with their queue and id, and without their bodies", async () => {
  const q = await line({ retry: ["20ms"] });
  const { lines, logger } = pinoLines();
  const kit = await q.kit({ logger });
  const schema = z.object({ how: z.string().refine((how) => how !== "secret", { error: ({ input }) => `${input}?` }) });
  await kit.consume(q.name, { guard: inbox(), schema }, async ({ body }, { tx }) => {
    if (body.how === "sql secret") await tx.query(`SELECT ${body.how} FROM`);
    if (body.how === "json secret") JSON.parse(body.how);
    throw new Error("card declined");
  });
  await q.send(
    { messageId: "throws", body: { how: "plain secret" } },
    { messageId: "sql", body: { how: "sql secret" } },
    { messageId: "json", body: { how: "json secret" } },
    { messageId: "invalid", body: { how: "secret" } },
    { messageId: "undecodable", body: Buffer.from("secret") },
  );
  await kit.settled(8);

  expect(lines.filter(({ messageId }) => messageId === "throws")).toMatchObject([
    { level: 40, msg: "A message will be retried", queue: q.name, attempt: 1, delayMs: 20, error: "card declined" },
    { level: 50, msg: "A message was parked", queue: q.name, attempt: 2, reason: "handler-error" },
  ]);
  const parked = lines.filter(({ level }) => level === 50).map(({ messageId, error }) => [messageId, error]);
  expect(Object.fromEntries(parked)).toMatchObject({ sql: "ER_PARSE_ERROR", json: "SyntaxError", invalid: "invalid" });
  expect(parked).toHaveLength(5);
  expect(JSON.stringify(lines)).not.toContain("secret");
});

test("outages and their ends are logged, without passwords", async () => {
  const q = await line();
  const [amqp, mysql] = await Promise.all([relay(q.env.AMQP_URLS!), relay(q.env.MYSQL_URL!)]);
  const { lines, logger } = pinoLines();
  const kit = await q.kit({ logger, amqp: amqp.url, mysql: mysql.url });
  await kit.consume(q.name, { guard: inbox() }, () => {});
  const logged = (fields: object) => expect.poll(() => lines).toContainEqual(expect.objectContaining(fields));

  mysql.refusing = true;
  mysql.cut();
  await q.send({ messageId: "a" });
  await logged({ level: 40, queue: q.name, messageId: "a", store: "mysql" });
  mysql.heal();
  await logged({ level: 30, queue: q.name, messageId: "a", msg: expect.stringContaining("recovered") });
  amqp.cut();
  await logged({ level: 40, msg: expect.stringContaining("publisher's connection to RabbitMQ was lost") });
  await logged({ level: 30, connection: "publisher" });
  for (const { url } of [amqp, mysql]) expect(JSON.stringify(lines)).not.toContain(new URL(url).password);
});

test("a logger of another shape is refused", async () => {
  const q = await line();
  await expect(q.kit({ logger: { log() {} } as never })).rejects.toThrow("info, warn and error");
});
