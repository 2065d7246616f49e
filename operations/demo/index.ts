import { execa } from "execa";
import type { RowDataPacket } from "mysql2/promise";
import { connect } from "../../consumer-kit/index.ts";
import type { Environment } from "../../infra/base/environment.ts";
import type { StackOutputs } from "../../infra/base/outputs.ts";
import { moduleArguments } from "../../infra/base/package.ts";
import { defineTopology } from "../../topology/define.ts";
import { withMysql } from "../support/clients.ts";
import { withScratch } from "../stack/scratch.ts";
import { progress, table } from "../support/terminal.ts";

export interface Payment {
  amount: number;
}

const PAYMENTS = Array.from({ length: 20 }, (_, index) => ({ id: `payment-${index + 1}`, amount: 100 + index }));
const OPENING_BALANCE = 10_000;
const COMMITS_BEFORE_THE_KILL = 7;

const topology = defineTopology({
  vhost: "demo",
  exchanges: { orders: { type: "topic", unroutable: "return" } },
  queues: { payments: { dedupe: true, bind: { orders: "order.paid" } } },
});

/** Charges each payment once, through duplicates and a crash, and reports what it counted. Throws when it does not add up. */
export function demo(outputs: StackOutputs): Promise<string> {
  return withScratch(outputs, topology, async (env) => {
    await withMysql(env, (mysql) => mysql.query("CREATE TABLE account AS SELECT ? AS balance", [OPENING_BALANCE]));
    const kit = await connect({ env });
    const answers: string[] = [];
    const publish = async (payments: typeof PAYMENTS): Promise<void> => {
      for (const { id, amount } of payments) {
        answers.push((await kit.publish("orders", "order.paid", { amount }, { messageId: id })).status);
      }
    };
    const outcomes: string[] = [];
    try {
      progress(`Demo: publishing ${PAYMENTS.length} payments, each twice`);
      await publish([...PAYMENTS, ...PAYMENTS]);

      progress(`Demo: a consumer is killed after its commit number ${COMMITS_BEFORE_THE_KILL}, before the ack`);
      outcomes.push(...(await consume(env, [String(COMMITS_BEFORE_THE_KILL)], Infinity)));

      progress("Demo: payments that were already charged are sent again, and a new consumer takes over");
      await publish(PAYMENTS.slice(0, 3));
      const stored = answers.filter((status) => status === "stored").length;
      // The payment that the kill caught is delivered a second time.
      outcomes.push(...(await consume(env, [], stored + 1 - outcomes.length)));
    } finally {
      await kit.close();
    }

    const [[row]] = await withMysql(env, (mysql) => mysql.query<RowDataPacket[]>("SELECT balance FROM account"));
    const expected = PAYMENTS.reduce((balance, { amount }) => balance - amount, OPENING_BALANCE);
    const count = (list: string[], status: string): number => list.filter((each) => each === status).length;
    const report = table([
      ["published", answers.length, ""],
      ["stopped by the broker", count(answers, "duplicate"), "the first copy was still queued"],
      ["stopped by the kit", count(outcomes, "duplicate"), "sent after the ack, or redelivered after the kill"],
      ["applied", count(outcomes, "processed"), ""],
      ["balance in MySQL", Number(row?.balance), `expected ${expected}`],
    ]);
    if (Number(row?.balance) !== expected) throw new Error(`The demo's balance is wrong:\n${report}`);
    return report;
  });
}

/** Runs a consumer process until it is killed or has reported this many outcomes, and gives them. */
async function consume(env: Environment, args: string[], wanted: number): Promise<string[]> {
  const consumer = execa(process.execPath, [...moduleArguments("operations/demo/consumer"), ...args], {
    env,
    timeout: 120_000,
    reject: false,
  });
  const outcomes: string[] = [];
  for await (const line of consumer) {
    if (outcomes.push(line.split(" ")[0] ?? "") === wanted) consumer.stdin.end();
  }
  const { failed, signal, message } = await consumer;
  if (failed && signal !== "SIGKILL") throw new Error(`The demo's consumer failed: ${message}`);
  return outcomes;
}
