import type { Reporter } from "../core/events.ts";
import type { Plan } from "./options.ts";
import type { Settlement } from "./settlement.ts";

const CHECKS = 10;

/** Reports a consumer that has held messages for `stallMs` and acknowledged none, and reports when that ends. */
export function reportStalls(plan: Plan, settlement: Settlement, reporter: Reporter, closed: AbortSignal): void {
  const { queue, stallMs } = plan;
  let acknowledged = 0;
  /** How many checks in a row have found messages and no progress. */
  let stuck = 0;
  const check = (): void => {
    const held = closed.aborted ? 0 : settlement.unsettled.size;
    if (held === 0 || settlement.acknowledged !== acknowledged) {
      if (stuck > CHECKS) reporter.emit("stall", { queue, stalled: false, held });
      stuck = 0;
      acknowledged = settlement.acknowledged;
    } else if (stuck++ === CHECKS) {
      reporter.emit("stall", { queue, stalled: true, held });
      const cause = `it holds ${held} messages, and has finished none in ${stallMs} ms`;
      reporter.problem(`The consumer of queue "${queue}" is stalled`, cause);
    }
  };
  const timer = setInterval(check, stallMs / CHECKS).unref();
  closed.addEventListener("abort", () => {
    clearInterval(timer);
    check();
  });
}
