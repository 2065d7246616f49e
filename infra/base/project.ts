import { existsSync } from "node:fs";
import { dirname, join } from "node:path";

/** The nearest folder, from the working directory upwards, that has a Pulumi.yaml. */
export function projectRoot(): string {
  for (let dir = process.cwd(); ; dir = dirname(dir)) {
    if (existsSync(join(dir, "Pulumi.yaml"))) return dir;
    if (dir === dirname(dir)) {
      throw new Error(`There is no Pulumi.yaml in ${process.cwd()} or above it. "oncemq init" starts a project.`);
    }
  }
}

/** A path under the project's .oncemq folder, which is not checked in. */
export function privatePath(...segments: string[]): string {
  return join(projectRoot(), ".oncemq", ...segments);
}

/** A path in the folder for the configuration, data and logs of a local stack's servers. */
export function serversPath(stack: string, ...segments: string[]): string {
  return privatePath("servers", stack, ...segments);
}
