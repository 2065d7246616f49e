import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { onTestFinished } from "vitest";

/** What to do with a chunk: pass it on, swallow it, or pass it on (or not) and then end the connection. */
type Action = "pass" | "drop" | "cut" | "pass-and-cut";

/** A loopback relay in front of one of the test's servers, for losing chosen packets. */
export async function relay(target: string) {
  const url = new URL(target);
  const port = Number(url.port);
  const sockets = new Set<Socket>();
  const control = {
    url: "",
    refusing: false,
    toServer: (_chunk: Buffer): Action => "pass",
    toClient: (_chunk: Buffer): Action => "pass",
    cut: () => sockets.forEach((socket) => socket.destroy()),
    /** Stops reading from the open connections, so that not even their end is answered. */
    freeze: () => sockets.forEach((socket) => void Object.assign(socket.pause(), { allowHalfOpen: true })),
    heal() {
      control.toServer = control.toClient = () => "pass";
      control.refusing = false;
    },
  };
  const server = createServer({ noDelay: true }, (client) => {
    if (control.refusing) return void client.destroy();
    const upstream = connect({ host: "127.0.0.1", port, noDelay: true });
    for (const [from, to, rule] of [
      [client, upstream, "toServer"],
      [upstream, client, "toClient"],
    ] as const) {
      sockets.add(from);
      from.on("error", () => {});
      from.on("close", () => (sockets.delete(from), to.end()));
      from.on("data", (chunk) => {
        const action = control[rule](chunk);
        if (action.startsWith("pass")) to.write(chunk);
        if (action.endsWith("cut")) from.destroy();
      });
    }
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => {
    server.close();
    control.cut();
  });
  url.port = String((server.address() as AddressInfo).port);
  control.url = url.href;
  return control;
}

/** A rule that acts on the first chunk that holds `bytes`. */
export function onFirst(bytes: Buffer | string, action: Action) {
  const rule = (chunk: Buffer): Action => {
    if (rule.fired || !chunk.includes(bytes)) return "pass";
    rule.fired = true;
    return action;
  };
  rule.fired = false;
  return rule;
}

/** The class and method ids of `basic.ack`, which is also a publisher's confirm, after its frame's length. */
export const BASIC_ACK = Buffer.from([0, 0, 0, 13, 0, 60, 0, 80]);
