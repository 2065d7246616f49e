export { connect, type Kit } from "./kit.ts";
export { PermanentError, PublishError, StoreError } from "./errors.ts";
export { INBOX_TABLE_SQL } from "./inbox-table.ts";
export { fingerprint } from "./keys.ts";

export { cache } from "./guards/cache.ts";
export { chain, layered } from "./guards/chain.ts";
export { unguarded } from "./guards/guard.ts";
export { inbox } from "./guards/inbox.ts";
export { lock } from "./guards/lock.ts";
export { redisGuard } from "./guards/redis.ts";
export { uniqueColumn } from "./guards/unique-column.ts";
export { versioned } from "./guards/versioned.ts";

export type { Consumer } from "./consumer/consumer.ts";
export type { BatchOptions, ConsumeOptions } from "./consumer/options.ts";
export type { KitEvents, OutcomeEvent, PublishResult } from "./events.ts";
export type { Guard, GuardHost, Job } from "./guards/guard.ts";
export type { Manifest } from "./manifest.ts";
export type { Message } from "./message.ts";
export type { PublishOptions } from "./publisher/outgoing.ts";
export type { ConnectOptions } from "./settings.ts";
export type { Transaction } from "./stores/transactions.ts";
