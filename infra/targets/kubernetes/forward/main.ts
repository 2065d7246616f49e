/** The detached process that forwards a stack's ports. open.ts starts it, and sends the first request over IPC. */
import { once } from "node:events";
import { rm } from "node:fs/promises";
import { createServer, type Server, type Socket } from "node:net";
import { json } from "node:stream/consumers";
import { isDeepStrictEqual } from "node:util";
import { managementProxy } from "./management.ts";
import type { Forward, Route } from "../../../base/target.ts";
import { LOOPBACK, type Reply, type Request } from "./plan.ts";
import { Pods } from "./pods.ts";
import { translateSentinel } from "./sentinel.ts";

/** Longer than any pause between two requests to the broker during an update. */
const IDLE_MS = 3_600_000;

const { pid } = process;
const control = process.argv[2] ?? "";
const ADVICE = "Or set another forwardPort in oncemq:kubernetes, and run pulumi up.";

let connections = 0;
const idle = setTimeout(() => (connections > 0 ? idle.refresh() : process.exit()), IDLE_MS);

function track(socket: Socket): void {
  connections++;
  socket.on("error", () => socket.destroy());
  socket.on("close", () => {
    connections--;
    idle.refresh();
  });
}

function serverFor(route: Route, forward: Forward, pods: () => Pods): Server {
  const dial = (pod: string): ReturnType<Pods["connect"]> => pods().connect(pod, route.to.port);
  if (route.protocol === "management") return managementProxy(route.pods, dial);
  return createServer({ noDelay: true }, (client) => {
    dial(route.pods[0] ?? "").then(
      (pod) => {
        if (client.destroyed) return void pod.destroy();
        if (pod.destroyed) return void client.destroy();
        client.on("close", () => pod.destroy()).pipe(pod);
        pod.on("error", () => client.destroy());
        (route.protocol === "sentinel" ? pod.pipe(translateSentinel(forward.routes)) : pod).pipe(client);
      },
      () => client.destroy(),
    );
  });
}

async function serve(first: Request): Promise<Reply> {
  const { forward } = first;
  let pods = new Pods(first);
  for (const route of forward.routes) {
    const server = serverFor(route, forward, () => pods).on("connection", track);
    await once(server.listen(route.port, LOOPBACK), "listening").catch((cause: Error) => {
      throw new Error(`Cannot forward port ${route.port} (${cause.message}). Free it. ${ADVICE}`, { cause });
    });
  }

  function greet(request: Request): Reply {
    const next = new Pods(request);
    if (next.destination !== pods.destination) {
      const port = forward.routes[0]?.port;
      throw new Error(`Process ${pid} forwards port ${port} to another stack, ${pods.destination}. End it. ${ADVICE}`);
    }
    if (!isDeepStrictEqual(request.forward, forward)) return { pid, state: "outdated" };
    pods = next;
    return { pid, state: "open" };
  }

  // This process holds the ports, so an existing socket file must belong to a dead forwarder.
  await rm(control, { force: true });
  const greeter = createServer({ allowHalfOpen: true }, (socket) => {
    void json(socket.iterator({ destroyOnReturn: false }))
      .then((request) => greet(request as Request))
      .catch(failure)
      .then((reply) => socket.end(JSON.stringify(reply), () => reply.state === "outdated" && process.exit()));
  });
  await once(greeter.on("connection", track).listen(control), "listening");
  return { pid, state: "open" };
}

function failure({ message }: Error): Reply {
  return { pid, state: "failed", reason: message };
}

process.once("message", (request: Request) => {
  void serve(request)
    .catch(failure)
    .then((reply) => process.send?.(reply, () => reply.state === "failed" && process.exit(1)));
});
