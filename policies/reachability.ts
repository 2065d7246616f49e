import type { Queue } from "../topology/broker-objects.ts";
import type { Step } from "./routes.ts";
import { ifKnown } from "./unknown.ts";

type StepTest = (step: Step) => boolean;

/** For each step that leads to a target before the message rests in any queue, one such target. */
export function leadingTo(steps: Step[], isTarget: StepTest, passes: StepTest = () => true): Map<Step, Step> {
  const targets = new Map(steps.filter((step) => ifKnown(() => isTarget(step))).map((step) => [step, step]));
  // A map's iteration includes the entries that are added on the way.
  for (const [step, target] of targets) {
    for (const before of step.previous) {
      if (!before.queue && !targets.has(before) && passes(before)) targets.set(before, target);
    }
  }
  return targets;
}

/** The queues in which a message that enters at `start` can end up. */
export function queuesFrom(start: Step): Set<Queue> {
  const steps = new Set([start]);
  for (const step of steps) if (!step.queue) for (const next of step.next) steps.add(next);
  return new Set([...steps].flatMap(({ queue }) => queue ?? []));
}

/** For each queue that lies on a cycle of the included steps, the queues of its strongly connected component. */
export function cycles(steps: Step[], include: StepTest): Map<Queue, Queue[]> {
  // Kosaraju's algorithm, with a stack of its own since a chain of queues can be longer than the call stack.
  const included = steps.filter((step) => ifKnown(() => include(step)));
  const unvisited = new Set(included);
  const finished: Step[] = [];
  for (const root of included) {
    const path = unvisited.delete(root) ? [{ step: root, edge: 0 }] : [];
    for (let top; (top = path.at(-1));) {
      const next = top.step.next[top.edge++];
      if (!next) {
        finished.push(top.step);
        path.pop();
      } else if (unvisited.delete(next)) {
        path.push({ step: next, edge: 0 });
      }
    }
  }

  const unassigned = new Set(included);
  const result = new Map<Queue, Queue[]>();
  for (const root of finished.reverse()) {
    const component = unassigned.delete(root) ? [root] : [];
    for (const step of component)
      for (const before of step.previous) if (unassigned.delete(before)) component.push(before);
    if (component.length < 2) continue;
    const queues = component.flatMap(({ queue }) => queue ?? []);
    for (const queue of queues) result.set(queue, queues);
  }
  return result;
}
