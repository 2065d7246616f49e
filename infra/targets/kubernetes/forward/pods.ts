import { existsSync } from "node:fs";
import { Duplex, PassThrough, Writable } from "node:stream";
import { type KubeConfig, PortForward } from "@kubernetes/client-node";
import { loadKubeconfig } from "../kubeconfig.ts";
import type { Request } from "./plan.ts";

/** The API server authenticated the user and denied the request, so a retry would not help. */
export class Forbidden extends Error {}

/** The part of the Kubernetes client's WebSocket that this file uses. */
interface Tunnel {
  on(event: "close" | "error", listener: () => void): void;
  terminate(): void;
}

/** Connections to a namespace's pods through the API server. Each is a tunnel of its own, so none outlives its pod. */
export class Pods {
  readonly destination: string;
  readonly #request: Request;
  readonly #config: KubeConfig;

  constructor(request: Request) {
    this.#request = request;
    this.#enter();
    this.#config = loadKubeconfig(request);
    const server = this.#config.getCurrentCluster()?.server;
    if (!server) throw new Error(`The kubeconfig has no cluster for the context "${this.#config.currentContext}".`);
    this.destination = `namespace ${request.forward.namespace} at ${server}`;
  }

  async connect(pod: string, port: number): Promise<Duplex> {
    this.#enter();
    const [toPod, fromPod] = [new PassThrough(), new PassThrough()];
    const stream = Duplex.from({ writable: toPod, readable: fromPod }).on("error", () => undefined);
    // The kubelet reports here that nothing listens on the port. It is given an empty write first.
    const errors = new Writable({
      write(message: Buffer, _encoding, done) {
        if (message.length > 0) stream.destroy(new Error(message.toString()));
        done();
      },
    });
    const tunnel = (await new PortForward(this.#config)
      .portForward(this.#request.forward.namespace, pod, [port], fromPod, errors, toPod)
      .catch(({ message }: { message: string }) => {
        const reason = `Cannot forward to pod ${pod} in ${this.destination}: ${message}`;
        if (!/response: 40[13]/.test(message)) throw new Error(reason);
        throw new Forbidden(`${reason}. The kubeconfig's user needs "get" and "create" on pods/portforward.`);
      })) as Tunnel;
    tunnel.on("close", () => fromPod.end());
    stream.on("close", () => tunnel.terminate());
    return stream;
  }

  /** A kubeconfig's relative paths, and the credential program that it may name, depend on both. */
  #enter(): void {
    process.env = this.#request.env;
    if (existsSync(this.#request.cwd)) process.chdir(this.#request.cwd);
  }
}
