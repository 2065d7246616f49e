import { HandlerTimeoutError } from "../core/errors.ts";

export interface HandlerContext {
  /** Aborts on a timeout, a lost lease, or a `close()` that has run out of time. Stop then, by returning or throwing. */
  readonly signal: AbortSignal;
}

/** How long an aborted handler has to end before the kit goes on without it. */
const GRACE_MS = 1000;

/** One call of a handler, with its deadline and its signal. */
export class HandlerCall {
  /** Made on first use, because a controller is costly and most handlers never read `signal`. */
  #controller: AbortController | undefined;
  #reason: Error | undefined;
  #timer: NodeJS.Timeout | undefined;
  #reject: ((error: unknown) => void) | undefined;
  /** The handler returned in time. */
  succeeded = false;
  /** The kit stopped waiting, and the handler may still be running. */
  abandoned = false;

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    if (this.#reason) this.#controller.abort(this.#reason);
    return this.#controller.signal;
  }

  run<Input>(
    handler: (input: Input, context: never) => unknown,
    input: Input,
    extras: object,
    timeoutMs: number,
  ): Promise<void> {
    return new Promise((resolve, reject) => {
      const failed = (error: unknown): void => {
        this.#end();
        // eslint-disable-next-line @typescript-eslint/prefer-promise-reject-errors -- whatever the handler threw
        reject(this.#reason instanceof HandlerTimeoutError ? this.#reason : error);
      };
      const returned = (): void => {
        // A handler that has read its signal may have returned early because of the abort, with its work unfinished.
        if (this.#reason && this.#controller) return failed(this.#reason);
        this.#end();
        this.succeeded = !this.abandoned;
        resolve();
      };
      this.#reject = reject;
      try {
        const result = handler(input, contextOf(this, extras) as never);
        if (typeof (result as PromiseLike<unknown> | undefined)?.then !== "function") return returned();
        this.#timer ??= setTimeout(timeOut, timeoutMs, this, timeoutMs);
        (result as PromiseLike<unknown>).then(returned, failed);
      } catch (error) {
        failed(error);
      }
    });
  }

  abort(reason: Error): void {
    if (!this.#reject) return;
    this.#reason ??= reason;
    this.#controller?.abort(reason);
  }

  /** Aborts, and stops waiting if the handler does not end soon. */
  giveUp(reason: Error): void {
    if (!this.#reject) return;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => {
      this.abandoned = true;
      this.#reject?.(reason);
    }, GRACE_MS);
    this.abort(reason);
  }

  #end(): void {
    clearTimeout(this.#timer);
    this.#reject = undefined;
  }
}

function timeOut(call: HandlerCall, timeoutMs: number): void {
  call.giveUp(new HandlerTimeoutError(`The handler took more than ${timeoutMs} ms`));
}

/** `signal` is an own property, so that `{ ...context }` keeps it. */
function contextOf(call: HandlerCall, extras: object): HandlerContext {
  const context = {
    get signal() {
      return call.signal;
    },
  };
  return Object.assign(context, extras);
}
