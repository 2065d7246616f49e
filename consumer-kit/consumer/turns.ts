// Handlers that block would otherwise run back to back, and the timers that renew leases and send heartbeats would
// not run between them. The state is shared by all consumers, as the event loop is.
import { AsyncResource } from "node:async_hooks";

/** No further handler starts in a turn of the event loop that has lasted this long. */
const MAX_TURN_MS = 50;
const MAX_STARTS = 1024;

/** The least time between two increases of `allowed`. A handler that awaits a query blocks within a few of these. */
const RAMP_MS = 20;

/**
 * How many handlers may start in one turn. It begins at one and doubles while turns are short, because a handler that
 * blocks after an `await` shows its cost only later.
 */
let allowed = 1;
let started = 0;
let turnBegan = 0;
const waiting: (() => void)[] = [];

/** Calls `start` now, or in a later turn of the event loop. Calls keep their order. */
export function inTurn<T>(start: () => Promise<T>): Promise<T> {
  if (waiting.length === 0 && mayStart()) return start();
  // The handler must keep the async context of its own message, such as the active span.
  const scope = new AsyncResource("oncemq.turn");
  return new Promise((resolve) => waiting.push(() => resolve(scope.runInAsyncScope(start))));
}

function mayStart(): boolean {
  const now = performance.now();
  if (started === 0) {
    turnBegan = now;
    setImmediate(endTurn);
  } else if (started >= allowed || now - turnBegan >= MAX_TURN_MS) return false;
  started++;
  return true;
}

function endTurn(): void {
  const tookMs = performance.now() - turnBegan;
  if (tookMs >= MAX_TURN_MS) {
    allowed = Math.max(1, Math.floor((started * MAX_TURN_MS) / tookMs));
    started = Infinity;
    // This immediate may have run before any timer. The next one runs after the timers that are due.
    return void setImmediate(beginTurn);
  }
  if (waiting.length === 0 || allowed === MAX_STARTS) return beginTurn();
  if (tookMs < RAMP_MS) return void setTimeout(endTurn, RAMP_MS);
  allowed = Math.min(2 * allowed, MAX_STARTS);
  beginTurn();
}

function beginTurn(): void {
  started = 0;
  while (waiting.length > 0 && mayStart()) waiting.shift()?.();
}
