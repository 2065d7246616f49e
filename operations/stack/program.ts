import { readFileSync } from "node:fs";
import { join } from "node:path";
import { parse } from "yaml";
import { projectRoot } from "../../infra/base/project.ts";
import type { Topology } from "../../topology/schema.ts";
import { importDefault } from "../inputs/topology-module.ts";

/** The topology of the project's program. Importing it creates no resources: only calling its export does. */
export async function programTopology(): Promise<Topology> {
  const { main = "index.ts" } = parse(readFileSync(join(projectRoot(), "Pulumi.yaml"), "utf8")) as { main?: string };
  const program = (await importDefault(join(projectRoot(), main))) as { topology?: Topology } | undefined;
  if (!program?.topology) throw new Error(`${main} must end with "export default stack(topology)".`);
  return program.topology;
}
