import { importDefinitions } from "../../topology/import.ts";
import { formatOmission, topologySource } from "../../topology/source.ts";
import { InputError } from "../inputs/input-error.ts";
import { readSource, type SourceOptions } from "../inputs/read-source.ts";

/** The topology file for some definitions, and a line for each thing that it leaves out. */
export async function importSource(
  location: string | undefined,
  options: SourceOptions,
): Promise<{ source: string; omissions: string[] }> {
  const { definitions } = await readSource(location, options);
  if (!definitions) throw new InputError(`${location} is a topology already. Give a definitions file or a broker.`);
  const { topologies, omissions } = importDefinitions(definitions);
  return { source: topologySource(topologies, omissions), omissions: omissions.map(formatOmission) };
}
