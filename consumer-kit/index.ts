export { connect, type Kit } from "./kit.ts";
export { PermanentError, PublishError, StoreError } from "./core/errors.ts";
export { INBOX_TABLE_SQL } from "./stores/mysql/tables.ts";
export { schemaSql } from "./stores/schema.ts";
export { fromPg } from "./adapters/pg.ts";
export { fingerprint } from "./core/fingerprint.ts";

export { cache } from "./guards/cache.ts";
export { chain, layered } from "./guards/chain.ts";
export { unguarded } from "./core/guard.ts";
export { inbox } from "./guards/inbox.ts";
export { lock } from "./guards/lock.ts";
export { redisGuard } from "./guards/redis.ts";
export { uniqueColumn } from "./guards/unique-column.ts";
export { versioned } from "./guards/versioned.ts";

export type { Consumer } from "./consumer/consumer.ts";
export type { BatchOptions, ConsumeOptions } from "./consumer/options.ts";
export type { KitEvents, OutcomeEvent, PublishResult } from "./core/events.ts";
export type { Guard, GuardHost, Job } from "./core/guard.ts";
export type { Middleware } from "./core/interceptor.ts";
export type { Manifest } from "./core/manifest.ts";
export type { Message } from "./core/message.ts";
export type { PublishOptions } from "./publisher/outgoing.ts";
export type { ConnectOptions } from "./settings.ts";
export type { Database, Transaction } from "./core/database.ts";
