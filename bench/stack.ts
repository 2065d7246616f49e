/** Seconds that `oncemq up` takes, its verification included, with the programs already installed. */
import { project } from "../test/support/project.ts";
import { seconds } from "./sample.ts";

type Timing = Record<"firstSeconds" | "unchangedSeconds", number>;

async function time(options: Parameters<typeof project>[0]): Promise<Timing> {
  const stack = project(options);
  try {
    const firstSeconds = await seconds(() => stack.ok("up", "--no-demo"));
    return { firstSeconds, unchangedSeconds: await seconds(() => stack.ok("up")) };
  } finally {
    await stack.remove();
  }
}

/** Each brings a parked queue, a retry exchange and three bindings: six resources. */
function withQueues(count: number): object {
  const names = Array.from({ length: count }, (_, index) => `queue-${index}`);
  return {
    vhost: "bench",
    exchanges: { orders: { type: "topic" } },
    queues: Object.fromEntries(names.map((name) => [name, { dedupe: true, bind: { orders: name } }])),
    apps: { worker: { consumes: names } },
  };
}

export async function upTimes(): Promise<Record<string, Timing>> {
  return {
    example: await time({ settings: {} }),
    queues20: await time({ settings: {}, topology: withQueues(20) }),
    queues200: await time({ settings: {}, topology: withQueues(200) }),
  };
}
