import { type ChildProcess, spawn } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import type { Environment } from "../../../infra/base/environment.ts";
import { moduleArguments } from "../../../infra/base/package.ts";
import { type News, type Order, REPORT_FD, type Strike } from "./protocol.ts";

export interface WorkerSpec {
  name: string;
  /** A file in this folder, without its extension. */
  module: string;
  args: string[];
  env: Environment;
  /** Aborts when the drill ends early. */
  signal: AbortSignal;
  onNews(news: News, worker: Worker): void;
  /** The process ended though nothing struck or stopped it. */
  onCrash(error: Error): void;
}

/** A strike may have to wait through other faults, and then through a stall. */
const PATIENCE_MS = 400_000;

/** One publisher or consumer, through the processes that play it in turn. */
export class Worker {
  readonly name: string;
  readonly #spec: WorkerSpec;
  readonly #events = new EventEmitter();
  #child: ChildProcess | undefined;
  #ended: Promise<unknown> = Promise.resolve();
  #mayEnd = false;
  #armed = false;
  /** Frozen processes that `replace` has left behind. */
  readonly #abandoned = new Map<ChildProcess, Promise<unknown>>();

  constructor(spec: WorkerSpec) {
    this.name = spec.name;
    this.#spec = spec;
  }

  get pid(): number | undefined {
    return this.#child?.pid;
  }

  /** Whether a strike waits for a message to reach its moment. */
  get armed(): boolean {
    return this.#armed;
  }

  /** Starts a process, once the one before it has ended and all that it reported is read. */
  async start(): Promise<void> {
    await this.#ended;
    const { module, args, env, signal } = this.#spec;
    signal.throwIfAborted();
    const child = spawn(process.execPath, [...moduleArguments(`operations/drill/workers/${module}`), ...args], {
      // Nothing of the caller's environment, which may name another stack's servers.
      env,
      stdio: ["pipe", "ignore", "pipe", "pipe"],
      // Ctrl-C is for the drill, which then ends its workers.
      detached: true,
    });
    this.#child = child;
    this.#mayEnd = false;
    let stderr = "";
    child.stderr?.on("data", (chunk: Buffer) => (stderr = (stderr + chunk.toString()).slice(-4000)));
    child.stdin?.on("error", () => undefined); // Orders to a process that was just killed.
    createInterface({ input: child.stdio[REPORT_FD] as Readable }).on("line", (line) => {
      if (!line.endsWith("]")) return; // Cut short by a kill.
      for (const news of JSON.parse(line) as News[]) {
        this.#events.emit(news.is, news);
        this.#spec.onNews(news, this);
      }
    });
    this.#ended = once(child, "close").then(
      () => {
        if ((this.#mayEnd || this.#abandoned.has(child)) && child.signalCode === "SIGKILL") return;
        if (child.exitCode === 0 && child.stdin?.writableEnded) return;
        this.#spec.onCrash(
          new Error(`${this.name} ended by itself (${child.signalCode ?? child.exitCode}):\n${stderr}`),
        );
      },
      (error: Error) => this.#spec.onCrash(error),
    );
    await this.#next("ready", "did not start");
  }

  send(order: Order): void {
    this.#child?.stdin?.write(`${JSON.stringify(order)}\n`);
  }

  /** Resolves with the time of the strike, which comes when a message next reaches that moment. */
  async strike(by: Strike["by"], moment: Strike["moment"]): Promise<number> {
    this.#mayEnd = by === "SIGKILL";
    this.send({ is: "strike", by, moment });
    this.#armed = true;
    const { at } = await this.#next("struck", "got no message to be struck at");
    this.#armed = false;
    return at;
  }

  /** Starts a process in place of a frozen one, which keeps its connections open until `kill`. */
  replace(): Promise<void> {
    this.#abandoned.set(this.#child as ChildProcess, this.#ended);
    this.#ended = Promise.resolve();
    return this.start();
  }

  thaw(): void {
    this.#child?.kill("SIGCONT");
  }

  /** Lets the process close its kit, which gives back whatever it still holds. */
  async stop(): Promise<void> {
    this.#child?.stdin?.end();
    const timer = setTimeout(() => this.#child?.kill("SIGKILL"), 60_000);
    await this.#ended;
    clearTimeout(timer);
  }

  async kill(): Promise<void> {
    this.#mayEnd = true;
    for (const child of [this.#child, ...this.#abandoned.keys()]) child?.kill("SIGKILL");
    await Promise.all([this.#ended, ...this.#abandoned.values()]);
  }

  async #next<Is extends News["is"]>(is: Is, otherwise: string): Promise<News & { is: Is }> {
    const late = new Error(`${this.name} ${otherwise} in ${PATIENCE_MS / 1000} s.`);
    const timer = setTimeout(() => this.#events.emit("error", late), PATIENCE_MS);
    try {
      const [news] = (await once(this.#events, is, { signal: this.#spec.signal })) as [News & { is: Is }];
      return news;
    } finally {
      clearTimeout(timer);
    }
  }
}
