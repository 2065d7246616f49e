/** Times a piece of work, and reads what it cost each program. */
import { readdirSync } from "node:fs";
import { processesUnder, readOrEmpty } from "../infra/supervisor/processes.ts";

export const PROGRAMS = ["client", "rabbitmq", "redis", "mysql"] as const;
type Program = (typeof PROGRAMS)[number];

/** Messages a second, and each program's microseconds of processor time a message. */
export type Sample = Record<"perSecond" | Program, number>;

const COMMANDS = { rabbitmq: "beam.smp", redis: "redis-server", mysql: "mysqld" };

export async function seconds(work: () => Promise<unknown>): Promise<number> {
  const started = performance.now();
  await work();
  return (performance.now() - started) / 1000;
}

export async function sample(messages: number, work: () => Promise<unknown>): Promise<Sample> {
  const servers = processesUnder(process.env.ONCEMQ_TEST_RUN as string);
  const pids = (program: Program): number[] =>
    program === "client"
      ? [process.pid]
      : servers.filter((pid) => readOrEmpty(`/proc/${pid}/comm`).trim() === COMMANDS[program]);
  const meters = PROGRAMS.map((program) => [program, meter(pids(program))] as const);
  const perSecond = messages / (await seconds(work));
  return { perSecond, ...Object.fromEntries(meters.map(([program, read]) => [program, read() / messages])) } as Sample;
}

/** Gives the microseconds that these processes have run since it was made. */
function meter(pids: number[]): () => number {
  const threads = (): string[] =>
    pids.flatMap((pid) => readdirSync(`/proc/${pid}/task`).map((thread) => `/proc/${pid}/task/${thread}/schedstat`));
  const nanoseconds = (file: string): number => Number(readOrEmpty(file).split(" ")[0]);
  const before = new Map(threads().map((file) => [file, nanoseconds(file)]));
  return () => threads().reduce((sum, file) => sum + nanoseconds(file) - (before.get(file) ?? 0), 0) / 1000;
}
