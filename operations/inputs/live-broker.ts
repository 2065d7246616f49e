import { describeNodes } from "../../infra/clients/cluster.ts";
import { Management } from "../../infra/clients/management.ts";
import { readDefinitions } from "../../topology/definitions.ts";
import { definitionsSource } from "./definitions-source.ts";
import { parseJson } from "./json.ts";
import type { Source } from "./source.ts";
import { MAX_BYTES, OVERSIZE } from "./text.ts";

/** Reads a broker's definitions, and asks it what no export tells. */
export async function readLiveBroker(url: string): Promise<Source> {
  if (!/^https?:\/\//i.test(url))
    throw new Error("A management URL starts with http:// or https://, and its usual port is 15672.");
  // People paste the address of the export itself, too.
  const management = new Management(url.replace(/\/api(\/definitions)?\/?$/, ""), { maxBytes: MAX_BYTES });
  // Always the whole export: RabbitMQ 4.2 answers 500 for that of one vhost when its name is not ASCII.
  const { text } = await management.send("GET", "definitions").catch((error: NodeJS.ErrnoException) => {
    throw error.code === "UND_ERR_RES_EXCEEDED_MAX_SIZE" ? new Error(OVERSIZE) : error;
  });
  const source = definitionsSource(readDefinitions(parseJson(text, management.endpoint)));
  return {
    ...source,
    input: { ...source.input, broker: { ...source.input.broker, ...(await describeNodes(management)) } },
  };
}
