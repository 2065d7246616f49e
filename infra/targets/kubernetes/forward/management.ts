import { once } from "node:events";
import { createServer, type IncomingMessage, request, type Server } from "node:http";
import type { Duplex } from "node:stream";
import { buffer } from "node:stream/consumers";
import { retry } from "../../../base/wait.ts";
import { Forbidden } from "./pods.ts";

const ATTEMPT_MS = 20_000;
const PATIENCE_MS = 40_000;

/**
 * The management API of whichever pod answers. Pulumi's RabbitMQ provider has neither a timeout nor a retry, so
 * without this a pod that died would fail the update, and one that froze would hang it.
 */
export function managementProxy(pods: string[], dial: (pod: string) => Promise<Duplex>): Server {
  // It stays with one pod for as long as that answers, so that a read sees the write before it.
  let current = 0;

  async function relay(incoming: IncomingMessage): Promise<{ answer: IncomingMessage; body: Buffer }> {
    const { method, url: path = "", headers } = incoming;
    const payload = await buffer(incoming);
    // Other POSTs publish or take messages, and must not happen twice.
    const repeatable = method !== "POST" || path.startsWith("/api/bindings/");
    let sent = false;
    const attempt = async (): Promise<{ answer: IncomingMessage; body: Buffer }> => {
      const tried = current;
      const signal = AbortSignal.timeout(ATTEMPT_MS);
      let tunnel: Duplex | undefined;
      try {
        const silence = once(signal, "abort").then(() => Promise.reject(new Error(`${pods[tried]} does not answer`)));
        const connection = (tunnel = await Promise.race([dial(pods[tried] ?? ""), silence]));
        // A request on a tunnel that has closed already would never end, not even when it is aborted.
        if (connection.destroyed) throw new Error(`${pods[tried]} closed the connection`);
        sent = true;
        const outgoing = request({ method, path, headers, signal, createConnection: () => connection });
        const [answer] = (await once(outgoing.on("error", () => undefined).end(payload), "response")) as [
          IncomingMessage,
        ];
        return { answer, body: await buffer(answer) };
      } catch (error) {
        current = (tried + 1) % pods.length;
        throw error;
      } finally {
        tunnel?.destroy();
      }
    };
    return retry(attempt, {
      timeoutMs: PATIENCE_MS,
      isFatal: (error) => error instanceof Forbidden || incoming.socket.destroyed || (sent && !repeatable),
    });
  }

  return createServer((incoming, response) => {
    relay(incoming).then(
      ({ answer, body }) => response.writeHead(answer.statusCode ?? 502, answer.headers).end(body),
      ({ message }: Error) =>
        response
          .writeHead(502, { "content-type": "application/json" })
          .end(JSON.stringify({ error: "port-forward", reason: message })),
    );
  });
}
