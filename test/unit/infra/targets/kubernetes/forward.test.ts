import { once } from "node:events";
import { createServer, type RequestListener } from "node:http";
import { type AddressInfo, connect, type Server } from "node:net";
import { PassThrough, Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { describe, expect, onTestFinished, test } from "vitest";
import { managementProxy } from "../../../../../infra/targets/kubernetes/forward/management.ts";
import type { Forward } from "../../../../../infra/base/target.ts";
import { LOOPBACK, throughForward } from "../../../../../infra/targets/kubernetes/forward/plan.ts";
import { Forbidden, Pods } from "../../../../../infra/targets/kubernetes/forward/pods.ts";
import { translateSentinel } from "../../../../../infra/targets/kubernetes/forward/sentinel.ts";

async function listen(server: Server) {
  await once(server.listen(0, LOOPBACK), "listening");
  onTestFinished(() => void server.close());
  return (server.address() as AddressInfo).port;
}

const forward: Forward = {
  namespace: "queues",
  routes: [{ port: 10_345, pods: ["redis-1"], to: { host: "redis-1.queues.svc", port: 6379 }, protocol: "tcp" }],
};

async function closedTunnel() {
  const tunnel = new PassThrough().destroy();
  await once(tunnel, "close");
  return tunnel;
}

describe("the management proxy", () => {
  /** The first pod is gone, the second closes its tunnel at once, the third dies on each request, and the last answers. */
  async function brokers() {
    const seen: string[] = [];
    const pod = (listener: RequestListener) => listen(createServer(listener));
    const ports: Record<string, number> = {
      dying: await pod((request) => (seen.push("dying"), request.socket.destroy())),
      healthy: await pod(async (request, response) => {
        seen.push("healthy");
        response.writeHead(201).end(await text(request));
      }),
    };
    const dial = async (name: string) => {
      if (name === "gone") throw new Error("No such pod");
      if (name === "closed") return closedTunnel();
      return connect(ports[name]!, LOOPBACK);
    };
    const port = await listen(managementProxy(["gone", "closed", "dying", "healthy"], dial));
    const send = (method: string, path: string) => fetch(`http://${LOOPBACK}:${port}${path}`, { method, body: "{}" });
    return { seen, send };
  }

  test("takes a declaration to the next pod, and then stays there", async () => {
    const { seen, send } = await brokers();
    const response = await send("PUT", "/api/queues/shop/payments");
    expect([response.status, await response.text()]).toEqual([201, "{}"]);
    await send("POST", "/api/bindings/shop/e/orders/q/payments");
    expect(seen).toEqual(["dying", "healthy", "healthy"]);
  });

  test("never publishes a message twice", async () => {
    const { seen, send } = await brokers();
    expect((await send("POST", "/api/exchanges/shop/orders/publish")).status).toBe(502);
    expect(seen).toEqual(["dying"]);
  });
});

describe("reaching pods", () => {
  const pods = (kubeconfig: string) => new Pods({ kubeconfig, forward, cwd: "", env: process.env });

  test("names the permission that the API server wants", async () => {
    const port = await listen(createServer((_request, response) => response.writeHead(403).end()));
    const kubeconfig = JSON.stringify({
      "current-context": "test",
      contexts: [{ name: "test", context: { cluster: "test", user: "test" } }],
      users: [{ name: "test", user: { token: "token" } }],
      clusters: [{ name: "test", cluster: { server: `http://${LOOPBACK}:${port}`, "insecure-skip-tls-verify": true } }],
    });
    const error = await pods(kubeconfig)
      .connect("redis-1", 6379)
      .catch((error) => error);
    expect(error).toBeInstanceOf(Forbidden);
    expect(error.message).toContain("pods/portforward");
  });

  test("does not quote a kubeconfig that it cannot read", () => {
    const broken = () => pods("users:\n- user: {token: a-secret-token\nclusters: [");
    expect(broken).toThrow("Cannot read the kubeconfig");
    expect(broken).not.toThrow("a-secret-token");
  });
});

test("a Sentinel's replies name the forwarded ports, however they are cut", async () => {
  const reply = (...parts: string[]) => `*${parts.length}\r\n${parts.map((p) => `$${p.length}\r\n${p}\r\n`).join("")}`;
  const others = `+OK\r\n$-1\r\n${reply("a\r\nb", "6379")}`;
  const bytes = Buffer.from(reply("ip", "redis-1.queues.svc", "port", "6379") + others);
  for (const chunks of [[bytes], [...bytes].map((byte) => Buffer.of(byte))]) {
    const translated = await text(Readable.from(chunks).pipe(translateSentinel(forward.routes)));
    expect(translated).toBe(reply("ip", LOOPBACK, "port", "10345") + others);
  }
});

test("outputs get the forwarded addresses, and the routes keep the real ones", () => {
  const outputs = { url: "redis://redis-1.queues.svc:6379/0", address: forward.routes[0]!.to, forward };
  expect(throughForward(outputs, forward)).toEqual({
    url: "redis://127.0.0.1:10345/0",
    address: { host: LOOPBACK, port: 10_345 },
    forward,
  });
});
