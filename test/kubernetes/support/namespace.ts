import { randomBytes } from "node:crypto";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { execa } from "execa";
import { afterAll, afterEach, beforeAll, expect, vi } from "vitest";
import { openForward } from "../../../infra/targets/kubernetes/forward/open.ts";
import { throughForward } from "../../../infra/targets/kubernetes/forward/plan.ts";
import { api } from "../../../infra/clients/management.ts";
import { managementOf } from "../../../operations/support/clients.ts";
import { compile, defineTopology } from "../../../topology/index.ts";
import { declare } from "../../support/declare.ts";
import type { Forward } from "../../../infra/base/target.ts";
import { type Run, runMocked } from "../../commands/infra/targets/kubernetes/mocks.ts";

const { ONCEMQ_TEST_KUBECONFIG, ONCEMQ_TEST_REGISTRY } = process.env;
if (!ONCEMQ_TEST_KUBECONFIG) throw new Error('Run these tests with "npm run test:kubernetes".');

/** The only cluster that the tests touch. KUBECONFIG and ~/.kube/config may well be somebody's real one. */
export const KUBECONFIG = ONCEMQ_TEST_KUBECONFIG;
export const REGISTRY = ONCEMQ_TEST_REGISTRY ?? "docker.io/library";

/** Requests so small that several stacks fit on two cores. */
export const SMALL = { rabbitmq: { cpu: "50m", memory: "1Gi" }, redis: { cpu: "20m" }, mysql: { cpu: "50m" } };

/** A namespace for one test file, removed after it. With `create`, it is there from the start. */
export function useNamespace(purpose: string, { create }: { create: boolean }) {
  const name = `oncemq-${purpose}-${randomBytes(3).toString("hex")}`;
  const appNamespace = `${name}-apps`;
  const scratch = mkdtempSync(join(tmpdir(), "oncemq-"));
  const command = ["kubectl", "--kubeconfig", KUBECONFIG, "--cache-dir", scratch];
  const forwarders = new Set<number>();

  /** A later --namespace overrides this one's. */
  const kubectl = async (args: string | string[], input?: string) =>
    (await execa({ input })`${command} --namespace ${name} ${typeof args === "string" ? args.split(" ") : args}`)
      .stdout;
  const get = async (what: string) => JSON.parse(await kubectl(`get ${what} --output json`));

  beforeAll(async () => {
    if (!create) return;
    await kubectl(`create namespace ${name}`);
    await kubectl(`label namespace ${name} pod-security.kubernetes.io/enforce=restricted`);
  });

  async function showPods() {
    console.log(await kubectl("get pods --output wide"));
    for (const { metadata } of (await get("pods")).items) {
      console.log(await kubectl(`logs ${metadata.name} --all-containers --prefix --tail 25`).catch(String));
    }
  }

  afterEach(async ({ task }) => {
    if (task.result?.state === "fail") await showPods();
  });

  afterAll(async () => {
    for (const pid of forwarders) await execa({ reject: false })`sh -c ${`kill ${pid}`}`;
    await kubectl(`delete namespace ${name} ${appNamespace} --ignore-not-found --wait=false`);
    rmSync(scratch, { recursive: true });
  });

  const brokers = async () => (await get("pods --selector app.kubernetes.io/name=rabbitmq")).items as any[];

  const self = {
    name,
    appNamespace,
    scratch,
    kubectl,
    get,
    brokers,
    placement: { namespace: name, registry: REGISTRY },

    /** Runs the real program under mocks, and applies each Kubernetes resource as the program creates it. */
    async deploy(run: Run, cancelSignal?: AbortSignal) {
      const result = await runMocked({ ...run, kubectl: command }, { KUBECONFIG }, cancelSignal);
      if (result.error === undefined) return result;
      // An error of the program's own is a refusal, and says nothing about the pods.
      if (result.error.includes("kubectl")) await showPods();
      throw new Error(result.error);
    },

    /** The RabbitMQ provider is mocked too, so its part is done here. The stack's addresses are the forwarded ones. */
    async deployStack(run: Run, cancelSignal?: AbortSignal) {
      const { outputs, resources } = await self.deploy(run, cancelSignal);
      await self.forward(outputs.servers.forward!);
      const stack = throughForward(outputs, outputs.servers.forward!);
      const management = managementOf(stack.environment);
      const objects = compile(defineTopology(run.topology as never));
      await declare(management, objects);
      for (const { inputs } of resources.filter(({ type }) => type === "rabbitmq:index/user:User")) {
        await management.put(api`users/${inputs.name}`, { password: inputs.password, tags: "" });
      }
      await management.send("POST", "definitions", { permissions: objects.permissions });
      return { stack, resources };
    },

    /** Counts the ready brokers every second while `work` runs. `probe` runs as often, and must not fail. */
    async fewestReadyBrokers(work: () => Promise<unknown>, probe = async (): Promise<unknown> => undefined) {
      const isReady = (pod: any) => !pod.metadata.deletionTimestamp && pod.status.containerStatuses?.[0].ready;
      const done = work().then(() => true);
      let fewest = Infinity;
      while (!(await Promise.race([done, sleep(1000)]))) {
        fewest = Math.min(fewest, (await brokers()).filter(isReady).length);
        await probe();
      }
      return fewest;
    },

    /** Deletes a pod, which must go on `serving` for `seconds`, and be replaced after `release`. */
    async expectHeld(pod: string, how: { seconds: number } & Record<"serving" | "release", () => Promise<unknown>>) {
      const uid = async () => (await get(`pod/${pod}`)).metadata.uid as string;
      const before = await uid();
      await kubectl(`delete pod ${pod} --wait=false`);
      for (let second = 0; second < how.seconds; second++) await Promise.all([how.serving(), sleep(1000)]);
      expect(await uid()).toBe(before);
      await how.release();
      await expect.poll(() => uid().catch(() => before)).not.toBe(before);
    },

    /** Returns the id of the forwarder, which is ended with the file. */
    async forward(forward: Forward) {
      const pid = await openForward(forward, { kubeconfig: KUBECONFIG });
      forwarders.add(pid);
      return pid;
    },

    /** Deletes pods, all at once, and waits until each has been made anew. With `empty`, those lose their volumes. */
    async restart(pods: string[], { empty = [] as string[] } = {}) {
      const uids = () => Promise.all(pods.map(async (pod) => (await get(`pod/${pod}`)).metadata.uid as string));
      const before = await uids();
      if (empty.length > 0) await kubectl(["delete", "pvc", "--wait=false", ...empty.map((pod) => `data-${pod}`)]);
      await kubectl(["delete", "pod", "--wait=false", ...pods]);
      await vi.waitFor(
        async () => {
          if ((await uids()).some((uid) => before.includes(uid))) throw new Error("An old pod is still there.");
        },
        { timeout: 240_000, interval: 1000 },
      );
    },
  };
  return self;
}
