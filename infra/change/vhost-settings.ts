import { isDeepStrictEqual } from "node:util";
import { api, type Management } from "../clients/management.ts";

/**
 * The provider creates a vhost with an empty request. For one that exists, that erases the description and the tags,
 * and resets the default queue type. The returned function puts them back.
 */
export async function saveVhostSettings(management: Management, vhost: string): Promise<() => Promise<void>> {
  const path = api`vhosts/${vhost}`;
  const read = (): Promise<object | undefined> =>
    management.find(`${path}?columns=description,tags,default_queue_type,tracing`);
  const before = await read();
  return async () => {
    if (before && !isDeepStrictEqual(before, await read())) await management.put(path, before);
  };
}
