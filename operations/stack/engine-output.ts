import { groupBy } from "../../policies/collections.ts";
import { table } from "../support/terminal.ts";

/** Pulumi's line for a step, such as " +  rabbitmq:index:Queue topology/shop/payments created (0.07s)". */
const STEP = /^ [-+~=<> ]{2} \S*:(?<kind>\w+) (?<name>.*?) (?<action>[a-z]+(?: replacement| original)?) \([\d.]+s\)/;
const SECTION = /^(?=(?:Policies|Diagnostics|Resources):)/m;
/** Resources that group or configure others, and stand for nothing on a server. */
const BOOKKEEPING = /^ .. (pulumi:|oncemq:)/;
const MAX_NAMED_CHANGES = 8;
const MAX_SECTION_LINES = 10;

interface Step {
  kind: string;
  name: string;
  /** Such as "creating", and then "created". */
  action: string;
}

/** Follows the lines of a running `pulumi up` or `pulumi destroy`. */
export class StepLog {
  readonly #running = new Map<string, Step>();
  readonly #finished: Step[] = [];

  add(line: string): void {
    const step = STEP.exec(line)?.groups as Step | undefined;
    if (!step || BOOKKEEPING.test(line)) return;
    const id = `${step.kind} ${step.name}`;
    if (step.action.includes("ing")) return void this.#running.set(id, step);
    this.#running.delete(id);
    // Skips "read" and "refresh", and the two halves of a replacement, which also has a "replaced" step.
    if (step.action.endsWith("ed")) this.#finished.push(step);
  }

  /** One line on what the engine is doing now. */
  status(): string {
    const running = [...this.#running.values()].map(({ action, kind, name }) => `${action} ${kind} ${name}`);
    return `${this.#finished.length} changed, ${running.join(", ") || "running the program"}`;
  }

  /** What has changed: each resource by name, or a count of each kind where an action has many. */
  changes(): string {
    const rows = [...groupBy(this.#finished, ({ action }) => action)].flatMap(([action, steps]) =>
      steps.length <= MAX_NAMED_CHANGES
        ? steps.map(({ kind, name }) => [action, `${kind} ${name}`])
        : [
            [
              action,
              [...groupBy(steps, ({ kind }) => kind)].map(([kind, { length }]) => `${length} ${kind}`).join(", "),
            ],
          ],
    );
    return table(rows);
  }
}

/** The engine's output from its findings on, without the line for each resource, or an earlier preview's findings. */
export function withoutSteps(output: string): string {
  const lastRun = output.slice(Math.max(0, output.search(/^Updating \(/m)));
  return lastRun.slice(Math.max(0, lastRun.search(SECTION)));
}

/** The findings and the resource counts of a run that succeeded, with each section cut to a few lines. */
export function shortReport(output: string): string {
  const shorten = (section: string): string[] => {
    // Keeps the heading and its indented lines.
    const lines = section.split("\n").filter((line) => /^\w+:$|^\s+\S/.test(line));
    const hidden = lines.length - MAX_SECTION_LINES;
    return hidden > 1 ? [...lines.slice(0, -hidden), `    ${hidden} more lines: add --verbose to see them`] : lines;
  };
  return withoutSteps(output).split(SECTION).flatMap(shorten).join("\n");
}
