import { Redis } from "ioredis";
import type { Address, Login } from "../../infra/base/environment.ts";

/** Sends one command to a Redis or a Sentinel as this user. An error is returned as its message. */
export async function asUser({ host, port }: Address, { user, password }: Login, ...command: [string, ...string[]]) {
  const options = { lazyConnect: true, retryStrategy: null, enableReadyCheck: false, commandTimeout: 10_000 };
  const client = new Redis({ host, port, username: user, password, ...options });
  let reason: Error | undefined;
  client.on("error", (error: Error) => (reason ??= error));
  try {
    await client.connect();
    return await client.call(...command);
  } catch (error) {
    return (reason ?? (error as Error)).message;
  } finally {
    client.disconnect();
  }
}
