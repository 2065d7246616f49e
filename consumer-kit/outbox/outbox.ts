import { randomInt } from "node:crypto";
import type { Database } from "../core/database.ts";
import type { GuardOutbox } from "../core/guard.ts";
import { type Interceptor, interceptPublish } from "../core/interceptor.ts";
import { requireInteger } from "../core/limits.ts";
import type { Pool } from "../core/peers.ts";
import type { OutboxAdd, OutboxOptions, OutboxPublish } from "../core/publish-options.ts";
import { openStore } from "../stores/open-store.ts";
import { insertRow, OutboxTable } from "../stores/outbox-table.ts";
import type { SqlStore } from "../stores/sql/store.ts";
import { HandlerAdds } from "./handler-adds.ts";
import { toRow } from "./message.ts";
import { Relay, type RelayOptions } from "./relay.ts";
import type { BrokerParts } from "./row-sender.ts";

type Source = Database | Pool;
type Added = ReturnType<OutboxPublish>;

/** Returns nothing for `relay: false`. */
function relayOptions(given: boolean | RelayOptions = true): Required<RelayOptions> | undefined {
  if (given === false) return undefined;
  if (given !== true && typeof given !== "object") {
    throw new TypeError(`relay must be true, false or an object, but is ${JSON.stringify(given)}`);
  }
  const { leaseMs = 10_000, pollMs = 1000 } = given === true ? {} : given;
  return { leaseMs: requireInteger("relay.leaseMs", leaseMs, 1000), pollMs: requireInteger("relay.pollMs", pollMs) };
}

/** A kit's outbox: it adds rows, and runs a relay for the kit's database and for each database of a guard. */
export class Outbox implements GuardOutbox {
  readonly #interceptors: Interceptor[];
  readonly #broker: BrokerParts;
  readonly #relayOptions: Required<RelayOptions> | undefined;
  readonly #databases = new Map<object, { store: SqlStore; relay: Relay | undefined }>();
  /** The latest add that is under way in each transaction. */
  readonly #lastAdd = new WeakMap<object, { groupId: number; written: Promise<void> }>();
  #kitSource: Source | undefined;
  closed = false;

  constructor(broker: BrokerParts, relay: boolean | RelayOptions | undefined, interceptors: Interceptor[]) {
    this.#broker = broker;
    this.#interceptors = interceptors;
    this.#relayOptions = relayOptions(relay);
  }

  get relays(): Relay[] {
    return [...this.#databases.values()].flatMap(({ relay }) => relay ?? []);
  }

  /** Starts relaying from a database. A guard's own database need not have the table. */
  async open(source: Source, owner: "kit" | "guard" = "guard"): Promise<void> {
    const store = await openStore(source);
    if (owner === "kit") this.#kitSource = source;
    if (this.#databases.has(source)) return;
    const options = this.closed ? undefined : this.#relayOptions;
    const relay = options && new Relay(new OutboxTable(store), this.#broker, options, owner === "guard");
    this.#databases.set(source, { store, relay });
  }

  readonly add: OutboxAdd<unknown> = (tx, exchange, routingKey, body, options = {}) => {
    const handler = HandlerAdds.of(tx);
    const added = interceptPublish(
      this.#interceptors,
      { exchange, routingKey, body, outbox: true },
      options,
      (changed) => this.#insert(tx, handler, exchange, routingKey, body, changed),
    );
    return handler?.track(added) ?? added;
  };

  readonly lend: GuardOutbox["lend"] = (source, tx, handler, { onAdd, onLate }) => {
    const adds = new HandlerAdds(source, tx as object, onAdd);
    const publish: OutboxPublish = (exchange, ...rest) => {
      if (!adds.ended) return this.add(tx, exchange, ...rest);
      const error = new Error(`This message's transaction has ended. Await the publish to "${exchange}"`);
      onLate(error);
      const refusal = Promise.reject(error);
      refusal.catch(() => undefined);
      return refusal;
    };
    return adds.during(() => handler(publish));
  };

  async #insert(
    tx: unknown,
    handler: HandlerAdds | undefined,
    exchange: string,
    routingKey: string,
    body: unknown,
    options: OutboxOptions,
  ): Added {
    if (!tx || "getConnection" in Object(tx) || "totalCount" in Object(tx) || typeof tx === "string") {
      throw new TypeError("outbox.add() takes a transaction first. A pool would commit the row by itself");
    }
    const source = handler?.source ?? this.#kitSource;
    const opened = source && this.#databases.get(source);
    if (!opened) throw new Error("The outbox needs a database. Set MYSQL_URL, or give connect() a `database`");
    const { manifest, limits } = this.#broker;
    const row = toRow(exchange, routingKey, body, options, { manifest, maxMessageBytes: limits.maxMessageBytes });

    if (handler?.ended) throw new Error("This message's transaction has ended");

    const earlier = this.#lastAdd.get(tx);
    const group = { id: earlier?.groupId ?? randomInt(2 ** 48 - 1), isFirst: !earlier };
    const databases = handler ? undefined : this.#relayedNames();
    const written = insertRow(opened.store.within(tx), row, group, databases).then(async (added) => {
      if (added) return;
      // Its error, such as a deadlock, is the reason for this add too.
      await earlier?.written;
      throw new Error("No relay reads this transaction's database. Give that database to connect()");
    });
    this.#lastAdd.set(tx, { groupId: group.id, written });
    await written.finally(() => this.#lastAdd.get(tx)?.written === written && this.#lastAdd.delete(tx));
    if (!handler) opened.relay?.expect(row.messageId);
    return { messageId: row.messageId };
  }

  wake(source: object): void {
    this.#databases.get(source)?.relay?.wake();
  }

  /** Sends every row that is due, and resolves when each is stored or refused. */
  async flush(): Promise<void> {
    await Promise.all(this.relays.map((relay) => relay.flush()));
  }

  async close(left: (step: "work" | "guards") => number): Promise<void> {
    this.closed = true;
    await Promise.all(this.relays.map((relay) => relay.close(left)));
  }

  /** The databases that this process relays from, if it knows them all. */
  #relayedNames(): string[] | undefined {
    const names = this.relays.filter(({ optional }) => !optional).map(({ database }) => database);
    return names.length > 0 && names.every((name) => name !== undefined) ? names : undefined;
  }
}
