/** A relay that sends itself a signal at a chosen step, once. It prints "signalled" just before. */
import { writeSync } from "node:fs";
import pg from "pg";
import { connect, fromPg } from "../../../../consumer-kit/index.ts";
import { OutboxTable } from "../../../../consumer-kit/stores/outbox-table.ts";

export type Step = "claiming" | "claimed" | "about to send" | "sending" | "deleting";

const [url, signal, wanted] = process.argv.slice(2) as [string, NodeJS.Signals, Step];
let signalled = false;
let published = false;

function reach(step: Step) {
  if (step !== wanted || signalled) return;
  signalled = true;
  writeSync(1, "signalled\n");
  process.kill(process.pid, signal);
}

const { exclusively, read } = OutboxTable.prototype;
OutboxTable.prototype.exclusively = function (timeoutMs, work) {
  const step = published ? "deleting" : "claiming";
  return exclusively.call(this, timeoutMs, (sql) => work(sql).finally(() => reach(step))) as Promise<any>;
};
OutboxTable.prototype.read = function (ids) {
  reach("claimed");
  return read.call(this, ids).finally(() => reach("about to send"));
};

const pool = url.startsWith("postgres") ? new pg.Pool({ connectionString: url }).on("error", () => {}) : undefined;
const kit = await connect({ database: (pool && fromPg(pool))!, relay: { leaseMs: 1000, pollMs: 50 } });
kit.on("problem", () => {});
kit.on("published", () => ((published = true), reach("sending")));
process.on("SIGTERM", () => void kit.close().then(() => pool?.end()));
