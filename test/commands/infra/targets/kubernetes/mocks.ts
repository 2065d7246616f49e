import { devNull } from "node:os";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import type { StackOutputs } from "../../../../../infra/base/outputs.ts";

export interface Run {
  /** The stack's configuration, for the whole program. */
  config?: Record<string, unknown>;
  /** What `defineTopology` is given. */
  topology?: object;
  /** One component to create, instead of the whole program. */
  component?: { type: "RabbitmqCluster" | "RedisGroup" | "MysqlServer"; name: string; args: object };
  /** What an earlier run created. */
  state?: Resource[];
  /** The kubectl command of a real cluster, to which each Kubernetes resource is then applied. Otherwise a preview. */
  kubectl?: string[];
}

export interface Resource {
  type: string;
  name: string;
  /** With secrets in clear. */
  inputs: any;
  /** What the state would hold unencrypted. */
  plain: string;
  /** Dependencies are given as "type::name". */
  options: { dependsOn: string[]; ignoreChanges: string[]; deletedWith: string; retainOnDelete: boolean };
}

export interface Result {
  resources: Resource[];
  outputs: StackOutputs;
  error?: string;
}

/** Runs the real program under Pulumi's mocks. Pulumi's runtime is global, so each run is a process. It sees no cluster but that of `env`. */
export async function runMocked(
  run: Run,
  env: Record<string, string> = {},
  cancelSignal?: AbortSignal,
): Promise<Result> {
  const program = fileURLToPath(new URL("mocked-program.ts", import.meta.url));
  const { ipcOutput } = await execa({
    ipcInput: run,
    env: { KUBECONFIG: devNull, ...env },
    cancelSignal,
  })`${process.execPath} --import tsx ${program}`;
  return ipcOutput[0] as unknown as Result;
}
