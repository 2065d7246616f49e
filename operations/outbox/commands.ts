/** `oncemq outbox list | retry | drop`, and the outboxes' part of `oncemq status`. */
import { isUtf8 } from "node:buffer";
import { dropRows, findRows, retryRows, type RowFilter } from "../../consumer-kit/stores/outbox-repairs.ts";
import { fromHex, type OutboxStats, type OutboxTable } from "../../consumer-kit/stores/outbox-table.ts";
import type { StackOutputs } from "../../infra/base/outputs.ts";
import { table } from "../support/terminal.ts";
import { type OutboxLocation, stackOutboxes, withOutbox } from "./locations.ts";

interface Entry {
  row: number;
  state: string;
  messageId: string;
  exchange: string;
  routingKey: string;
  orderKey?: string;
  dueAt: string;
  tries: number;
  error?: string;
  options: string;
  body?: string;
  bodyBase64?: string;
}

/** A body may have 16 MiB. */
const ROWS_A_READ = 10;

const counted = (count: number): string => `${count} ${count === 1 ? "row" : "rows"}`;
/** A publisher's text must not move the terminal's cursor. */
const printable = (text = ""): string => text.replace(/\p{Cc}/gu, " ");

function statsTable(outboxes: ({ app: string } & OutboxStats)[]): string {
  const rows = outboxes.map((each) => [each.app, each.backlog, each.failed, `${Math.round(each.oldestSeconds)} s`]);
  return table([["app", "backlog", "failed", "oldest"], ...rows]);
}

async function entries(outbox: OutboxTable, filter: RowFilter, limit: number): Promise<Entry[]> {
  const found = await findRows(outbox, filter, limit);
  const listed: Entry[] = [];
  for (let start = 0; start < found.length; start += ROWS_A_READ) {
    const page = found.slice(start, start + ROWS_A_READ);
    const rows = await outbox.read(page.map(({ id }) => id));
    for (const { id, state, orderKey, dueInMs, error } of page) {
      const row = rows.find((each) => each.id === id);
      // A relay has published it since.
      if (!row) continue;
      const { messageId, exchange, routingKey, tries, options, body } = row;
      listed.push({
        ...{ row: Number(id), state, messageId, exchange, routingKey, orderKey: fromHex(orderKey) || undefined },
        ...{ dueAt: new Date(Date.now() + dueInMs).toISOString(), tries, error: error || undefined, options },
        ...(isUtf8(body) ? { body: body.toString() } : { bodyBase64: body.toString("base64") }),
      });
    }
  }
  return listed;
}

export async function list(
  locations: OutboxLocation[],
  filter: RowFilter,
  { limit, format }: { limit: number; format: "text" | "json" },
): Promise<string> {
  const outboxes = await Promise.all(
    locations.map((location) =>
      withOutbox(location, async (outbox) => ({
        app: location.name,
        ...(await outbox.stats()),
        rows: await entries(outbox, filter, limit),
      })),
    ),
  );
  if (format === "json") return JSON.stringify(outboxes, null, 2);
  const heading = ["row", "state", "tries", "due", "message id", "exchange", "routing key", "order key", "error"];
  const sections = outboxes.map(({ app, rows }) => {
    if (rows.length === 0) return `No rows of ${app} match.`;
    const lines = rows.map(({ row, state, tries, dueAt, messageId, exchange, routingKey, orderKey, error }) => [
      ...[row, state, tries, dueAt.replace(/\.\d+/, "")],
      ...[messageId, exchange, routingKey, orderKey, error].map(printable),
    ]);
    const more = rows.length === limit ? "\n  There may be more. Raise --limit to see them." : "";
    return `Rows of ${app}\n${table([heading, ...lines])}${more}`;
  });
  return [`Outboxes\n${statsTable(outboxes)}`, ...sections].join("\n\n");
}

export async function retry(locations: OutboxLocation[], filter: RowFilter): Promise<string> {
  const lines = locations.map((location) =>
    withOutbox(location, async (outbox) => {
      const rows = await findRows(outbox, { ...filter, refused: true });
      const count = await retryRows(outbox, rows);
      const busy = count < rows.length ? ` A relay had already taken ${counted(rows.length - count)}.` : "";
      return `${location.name}: ${counted(count)} will be tried again when a relay next looks.${busy}`;
    }),
  );
  return (await Promise.all(lines)).join("\n");
}

/** `confirm` throws to cancel. Only the rows that it was asked about are deleted. */
export async function drop(
  locations: OutboxLocation[],
  filter: RowFilter,
  confirm?: (question: string) => Promise<void>,
): Promise<string> {
  const [location] = locations;
  if (!location || locations.length > 1) {
    throw new Error(`Say whose rows to drop with --app: ${locations.map(({ name }) => name).join(", ")}.`);
  }
  if (Object.values(filter).every((value) => value === undefined)) {
    throw new Error("Say which rows to drop with --row, --id, --exchange or --failed.");
  }
  return withOutbox(location, async (outbox) => {
    const rows = await findRows(outbox, filter);
    if (rows.length === 0) return `No rows of ${location.name} match.`;
    await confirm?.(`Delete ${counted(rows.length)} of ${location.name}, whose messages are then never published?`);
    return `Dropped ${counted(await dropRows(outbox, rows))}. A message that a relay was sending may still arrive.`;
  });
}

/** A backlog is no failure of the stack, but a table that cannot be read is. */
export async function outboxStatus(outputs: StackOutputs): Promise<{ text: string; healthy: boolean }> {
  const locations = stackOutboxes(outputs);
  if (locations.length === 0) return { text: "", healthy: true };
  if (locations.some(({ url }) => !url)) {
    return { text: 'The outboxes are in the services\' own databases. See "oncemq outbox list --url".', healthy: true };
  }
  const outboxes = await Promise.all(
    locations.map(async (each) => ({ app: each.name, ...(await withOutbox(each, (outbox) => outbox.stats())) })),
  );
  const advice = outboxes.some(({ failed }) => failed > 0) ? '\n"oncemq outbox list --failed" says why.' : "";
  return { text: `Outboxes in MySQL\n${statsTable(outboxes)}${advice}`, healthy: true };
}
