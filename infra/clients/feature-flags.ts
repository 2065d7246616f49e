import { retry } from "../base/wait.ts";
import { api, isUnauthorized, type Management } from "./management.ts";

/** Enabling this flag moves the metadata from Mnesia to Khepri, for good. */
export const KHEPRI_FLAG = "khepri_db";

const ENABLE_TIMEOUT_MS = 300_000;

export interface FeatureFlag {
  name: string;
  state: string;
  stability: string;
}

/** Enables the stable flags that are still off, as RabbitMQ requires before its next series. Khepri's only if asked. */
export async function enableStableFlags(management: Management, { khepri }: { khepri: boolean }): Promise<void> {
  const missing = async (): Promise<string[]> =>
    (await management.get<FeatureFlag[]>("feature-flags"))
      .filter(
        ({ name, state, stability }) =>
          state !== "enabled" && stability === "stable" && (khepri || name !== KHEPRI_FLAG),
      )
      .map(({ name }) => name);
  // A request can time out while its migration goes on, and fails while a node is down. Enabling again is harmless.
  await retry(
    async () => {
      for (const name of await missing()) await management.put(api`feature-flags/${name}/enable`);
    },
    { timeoutMs: ENABLE_TIMEOUT_MS, intervalMs: 2000, isFatal: isUnauthorized },
  );
}
