import { setImmediate } from "node:timers/promises";
import type { Send } from "../../core/database.ts";
import type { Session } from "./session.ts";

/** Lends a transaction to the handler, and refuses its statements once the handler or the transaction has ended. */
export async function runHandler<Tx>(session: Session<Tx>, handler: (tx: Tx) => Promise<void>): Promise<void> {
  let [ended, failed, cutShort] = [false, false, false];
  let last: Promise<unknown> = Promise.resolve();
  const running = new Set<Promise<unknown>>();
  const refuse = (): Promise<never> =>
    Promise.reject(new Error("This message's transaction has ended", { cause: session.fatalError }));
  const send: Send = <Result>(_sql: string, run: () => Promise<Result>) => {
    if (ended) return ((cutShort = true), refuse());
    // After a deadlock each statement would commit by itself, and after the end it would join another message's.
    const start = (): Promise<Result> => (failed || session.fatalError ? refuse() : run());
    // Statements wait their turn here, because the client would send the next one whatever became of the last.
    const answer = running.size === 0 ? start() : last.then(start);
    const result: Promise<Result> = answer.then(
      (value) => (running.delete(result), value),
      (error: unknown) => {
        running.delete(result);
        session.noteError(error);
        throw error;
      },
    );
    last = answer.catch(() => undefined);
    running.add(result);
    return result;
  };
  try {
    await handler(session.connection.lend(send));
    ended = true;
    // Statements that the handler forgot to await, and a turn of the event loop to see whether others follow them.
    if (running.size > 0) await Promise.all(running).then(() => setImmediate());
  } catch (error) {
    ended = failed = true;
    void Promise.allSettled(running);
    throw error;
  }
  if (session.fatalError) throw session.fatalError as Error;
  if (cutShort) throw new Error("The handler returned while it still had statements to run. Await each one");
}
