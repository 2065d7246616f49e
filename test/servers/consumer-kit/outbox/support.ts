import { expect, onTestFinished } from "vitest";
import { type ConnectOptions, schemaSql } from "../../../../consumer-kit/index.ts";
import { bothDatabases } from "../support/databases.ts";
import { openStack } from "../support/stack.ts";

/** A stack whose two databases have the outbox's tables. Call it at the top level. */
export async function openOutboxStack() {
  const stack = await openStack();
  for (const statement of schemaSql("mysql")) await stack.rows(statement);
  const databases = (await bothDatabases(stack)).map((db) => {
    const count = async (where = "TRUE") =>
      Number((await db.rows(`SELECT COUNT(*) AS n FROM oncemq_outbox WHERE ${where}`))[0].n);
    return {
      ...db,
      count,
      emptied: () => expect.poll(() => count()).toBe(0),

      /** A service with an outbox on this database. The table is emptied when the test ends. */
      async service(
        line: { kit: (options?: ConnectOptions) => Promise<any> },
        options: ConnectOptions = {},
        url?: string,
      ) {
        onTestFinished(async () => void (await db.rows("DELETE FROM oncemq_outbox")));
        const opened = db.open(8, url);
        const kit = await line.kit({ ...opened.options, relay: { pollMs: 100 }, ...options });
        async function begin() {
          const tx = await opened.borrow();
          await tx.query("BEGIN");
          const end = (statement: string) => () => tx.query(statement).finally(() => tx.release());
          const add = (...message: unknown[]) => kit.outbox.add(tx, ...message);
          return { tx, add, commit: end("COMMIT"), rollback: end("ROLLBACK") };
        }
        /** Adds messages in one transaction. */
        async function commit(...messages: unknown[][]) {
          const open = await begin();
          await Promise.all(messages.map((message) => open.add(...message))).finally(open.commit);
        }
        return { kit, pool: opened.pool, begin, commit };
      },
    };
  });

  /** The ids of all the messages in a queue, which it empties. */
  const drain = async (queue: string) =>
    (await stack.take(queue, await stack.depth(queue))).map(({ properties }) => properties.messageId as string);
  return { ...stack, databases, drain };
}

/** The arguments of an add. */
export const message = (exchange: string, messageId: string, options: object = {}, routingKey = "go") => [
  exchange,
  routingKey,
  { id: messageId },
  { messageId, ...options },
];
