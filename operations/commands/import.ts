import { importDefinitions } from "../../topology/import.ts";
import { formatOmission, topologySource } from "../../topology/source.ts";
import { InputError } from "../inputs/input-error.ts";
import { readSource } from "../inputs/read-source.ts";
import type { SourceOptions } from "../inputs/source.ts";

/** The text of a topology file for the given definitions, and a line for each thing that it cannot express. */
export async function importSource(
  location: string | undefined,
  options: SourceOptions,
): Promise<{ source: string; omissions: string[] }> {
  const { definitions } = await readSource(location, options);
  if (!definitions) throw new InputError(`${location} is a topology already. Give a definitions file or a broker.`);
  const { topologies, omissions } = importDefinitions(definitions);
  return { source: topologySource(topologies, omissions), omissions: omissions.map(formatOmission) };
}
