import { openForward } from "../../infra/targets/kubernetes/forward/open.ts";
import { clusterChoice, throughForward } from "../../infra/targets/kubernetes/forward/plan.ts";
import type { StackOutputs } from "../../infra/base/outputs.ts";
import { type Engine, engineFor, runPulumi, type RunOptions, stackTarget } from "./engine.ts";

/** One stack of the project in the working directory. */
export class Stack {
  /** Whether the last command that changed this local stack failed or was interrupted. */
  unfinished = false;

  private constructor(
    readonly name: string,
    readonly target: ReturnType<typeof stackTarget>,
    readonly engine: Engine,
  ) {}

  static async open(name: string): Promise<Stack> {
    return new Stack(name, stackTarget(name), await engineFor(name));
  }

  pulumi(args: string[], options?: RunOptions): Promise<string> {
    return runPulumi(this.engine, [...args, "--stack", this.name], options);
  }

  /** Undefined before the first `up` has finished, and after `destroy`. */
  async findOutputs(): Promise<StackOutputs | undefined> {
    const json = await this.pulumi(["stack", "output", "--json", "--show-secrets"]).catch((error: Error) => {
      if (error.message.includes("no stack named")) return "{}";
      throw error;
    });
    const outputs = JSON.parse(json) as Partial<StackOutputs>;
    return outputs.environment ? (outputs as StackOutputs) : undefined;
  }

  /** The outputs, with the addresses that the apps use. */
  async outputs(): Promise<StackOutputs> {
    const outputs = await this.findOutputs();
    if (!outputs) throw new Error(`Stack "${this.name}" is not up. Run "oncemq up" first.`);
    return outputs;
  }

  /** The outputs, with addresses that work from this machine. */
  async reach(): Promise<StackOutputs> {
    const outputs = await this.outputs();
    const { forward } = outputs.servers;
    if (!forward) return outputs;
    const json = await this.pulumi(["config", "--json", "--show-secrets"]);
    const config = JSON.parse(json) as Record<string, { value?: string }>;
    await openForward(
      forward,
      clusterChoice((key) => config[`kubernetes:${key}`]?.value),
    );
    return throughForward(outputs, forward);
  }
}
