import { hash } from "node:crypto";

// What a migration leaves on the broker, where an `up` on any machine sees it. These names are stored formats.

/** Leaves room for a suffix, under the community plugin's limit on names. */
const MAX_PLAIN_BYTES = 150;

const marker = (kind: string, queue: string): string =>
  `oncemq.${kind}.${Buffer.byteLength(queue) > MAX_PLAIN_BYTES ? hash("sha256", queue) : queue}`;

/** Takes a queue's traffic while it is replaced. It is there until the migration is finished. */
export const holdingQueue = (queue: string): string => marker("holding", queue);

/** Takes the backlog of an ordered queue, so that it stays ahead of newer messages. No declared queue has a "/". */
export const backlogQueue = (queue: string): string => `${holdingQueue(queue)}/backlog`;

/** An exclusive queue, which is there for as long as the process that migrates this queue lives. */
export const migrationLock = (queue: string): string => marker("migrating", queue);

/** The same for a command that goes through a parked queue. */
export const browsingLock = (queue: string): string => marker("browsing", queue);

/** Set for the preview that comes before a migration. An update ignores it. */
export const MIGRATION_PREVIEW = "ONCEMQ_MIGRATION_PREVIEW";

/** A sentence for each of these queues whose migration runs or was cut short. */
export function migrationsUnderWay(stack: string, queues: { name: string }[], live: { name: string }[]): string[] {
  const present = new Set(live.map(({ name }) => name));
  return [...new Set(queues.map(({ name }) => name))].flatMap((name) => {
    const queue = `queue ${JSON.stringify(name)}`;
    if (present.has(migrationLock(name))) return `The migration of ${queue} is running. Wait until it has ended.`;
    if (!present.has(holdingQueue(name))) return [];
    return `The migration of ${queue} was cut short. Finish it: ${migrateCommand(stack, [name])}`;
  });
}

/** The command that migrates these queues, ready to paste into a shell. */
export function migrateCommand(stack: string, queues: string[]): string {
  const quote = (word: string): string => (/^[\w.:-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  return ["oncemq migrate", ...queues.map(quote), ...(stack === "local" ? [] : ["--stack", stack])].join(" ");
}
