/** What every ORM must do on a real database, with a real broker. */
import { AsyncLocalStorage } from "node:async_hooks";
import { Sequelize } from "sequelize";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { inbox, schemaSql, uniqueColumn, versioned } from "../../consumer-kit/index.ts";
import { bothDatabases } from "../servers/consumer-kit/support/databases.ts";
import { onFirst, relay } from "../servers/consumer-kit/support/proxy.ts";
import { gate, openStack, tally, withIds } from "../servers/consumer-kit/support/stack.ts";
import { uniqueName } from "../support/servers.ts";
import { type Dialect, libraries, type Library, onlyOn, type Settings } from "./libraries.ts";

export async function conformance(dialect: Dialect) {
  const stack = await openStack();
  const onMysql = dialect === "mysql";
  const db = (await bothDatabases(stack))[onMysql ? 0 : 1];
  for (const sql of [
    ...schemaSql(dialect),
    "CREATE TABLE accounts (id VARCHAR(64) PRIMARY KEY, cents INT)",
    "CREATE TABLE parcels (id VARCHAR(64) PRIMARY KEY, version INT)",
    "CREATE TABLE members (email VARCHAR(64) PRIMARY KEY, done TIMESTAMP NULL)",
    ...(onMysql ? [] : [`ALTER DATABASE "${stack.vhost}" SET deadlock_timeout = '20ms'`]),
  ]) {
    await db.rows(sql);
  }

  const all = { ...libraries, ...onlyOn[dialect] };
  describe.each(Object.keys(all))(`%s on ${db.name}`, (name) => {
    let line: Awaited<ReturnType<typeof stack.line>>;
    beforeAll(async () => void (line = await stack.line({ retry: ["20ms"] })));

    async function openLibrary(settings?: Partial<Settings>) {
      const library = await all[name]!({ dialect, url: db.url, size: 4, ...settings });
      onTestFinished(() => void library.close().catch(() => {}));
      return library;
    }

    /** A kit on the library, with message ids and effects that no other test has. */
    async function setUp(settings?: Partial<Settings>) {
      await stack.withChannel((channel) => channel.purgeQueue(line.name));
      const library = await openLibrary(settings);
      const kit = await line.kit({ database: library.database });
      const id = uniqueName();
      const runs = { count: 0 };
      return {
        library,
        kit,
        id,
        runs,
        write: (tx: unknown, effect: string) => library.insert(tx, { queue: id, id: effect }),
        effects: () => db.effects(id),
        /** Consumes `copies` of one message. The handler also gets the number of its run. */
        async deliver(handler: (tx: any, run: number) => unknown, options: object = {}, copies = 1) {
          await kit.consume(line.name, { guard: inbox(), ...options }, (_, { tx }) => handler(tx, ++runs.count));
          await line.send(...withIds(...Array(copies).fill(id)));
        },
      };
    }

    test("a duplicate has no effect", async () => {
      const { kit, deliver, write, effects } = await setUp();
      await deliver((tx) => write(tx, "once"), { concurrency: 1 }, 2);
      expect(await kit.settled(2)).toEqual(["processed", "duplicate:inbox"]);
      expect(await effects()).toEqual(["once"]);
      expect([kit.seen.problems, kit.seen.storeErrors]).toEqual([[], []]);
    });

    test("a handler reads its own writes", async () => {
      const { kit, library, id, deliver } = await setUp();
      await db.rows(`INSERT INTO accounts VALUES ('${id}', 10)`);
      let seen: unknown;
      await deliver(async (tx) => {
        await Promise.all([library.charge(tx, id), library.charge(tx, id)]);
        seen = await library.balance(tx, id);
      });
      expect([await kit.settled(1), seen]).toEqual([["processed"], 8]);
    });

    if (name === "Sequelize") {
      test("with useCLS(), a call that names no transaction joins the message's", async () => {
        const storage = new AsyncLocalStorage<Map<string, unknown>>();
        Sequelize.useCLS({
          run: (work: () => unknown) => storage.run(new Map(), work),
          bind: AsyncLocalStorage.bind,
          get: (key: string) => storage.getStore()?.get(key),
          set: (key: string, value: unknown) => storage.getStore()?.set(key, value),
        });
        onTestFinished(() => void Reflect.deleteProperty(Sequelize, "_cls"));
        const { kit, deliver, write, effects } = await setUp();
        await deliver(async (_, run) => {
          await write(undefined, `run ${run}`);
          if (run === 1) throw new Error("declined");
        });
        expect(await kit.settled(2)).toEqual(["retried:handler-error", "processed"]);
        expect(await effects()).toEqual(["run 2"]);
      });
    }

    test("a handler that throws is rolled back with its key, and no commit hook runs for it", async () => {
      const { kit, library, deliver, write, effects } = await setUp();
      const hooks: number[] = [];
      await deliver(async (tx, run) => {
        library.afterCommit?.(tx, () => hooks.push(run));
        await write(tx, `run ${run}`);
        if (run === 1) throw new Error("declined");
      });
      expect(await kit.settled(2)).toEqual(["retried:handler-error", "processed"]);
      expect(await effects()).toEqual(["run 2"]);
      expect(hooks).toEqual(library.afterCommit ? [2] : []);
    });

    test("of concurrent copies in two services one takes effect, although the first fails", async () => {
      const { kit, id, write, effects } = await setUp();
      const other = await line.kit({ database: (await openLibrary()).database });
      let runs = 0;
      for (const each of [kit, other]) {
        await each.consume(line.name, { guard: inbox(), concurrency: 2, prefetch: 2 }, async (_, { tx }) => {
          const run = ++runs;
          await write(tx, `run ${run}`);
          if (run > 1) return;
          await expect.poll(lockWaits).toBeGreaterThan(0);
          throw new Error("declined");
        });
      }
      await line.send(...withIds(id, id, id, id));
      const outcomes = () => [...kit.seen.outcomes, ...other.seen.outcomes].map(({ status }) => status);
      await expect.poll(() => tally(outcomes())).toMatchObject({ retried: 1, processed: 1, duplicate: 3 });
      expect(await effects()).toEqual(["run 2"]);
    });

    const deadlocks: Record<string, (library: Library, tx: any, account: string) => Promise<unknown>> = {
      thrown: (library, tx, account) => library.charge(tx, account),
      swallowed: (library, tx, account) => library.charge(tx, account).catch(() => {}),
      "in a nested transaction": (library, tx, account) => library.nested(tx, (it) => library.charge(it, account)),
    };
    test.each(Object.keys(deadlocks))("a deadlock, %s, runs the handler again and uses no retry", async (how) => {
      const { kit, library, id, runs, deliver, write, effects } = await setUp();
      const [mine, theirs] = [`${id}-a`, `${id}-b`];
      await db.rows(`INSERT INTO accounts VALUES ('${mine}', 10), ('${theirs}', 10)`);
      const rival = await db.open(1).borrow();
      const lock = (account: string) => rival.query(`UPDATE accounts SET cents = cents + 100 WHERE id = '${account}'`);
      await rival.query("BEGIN");
      // MySQL rolls back the transaction that has written less, and PostgreSQL the one that looks first.
      const rows = Array(30).fill("('rival', '')").join();
      await rival.query(onMysql ? `INSERT INTO effects (queue, id) VALUES ${rows}` : "SET deadlock_timeout = '1h'");
      await lock(theirs);

      const hooks: number[] = [];
      let rivalEnded: Promise<unknown> | undefined;
      await deliver(async (tx, run) => {
        library.afterCommit?.(tx, () => hooks.push(run));
        await rivalEnded;
        await library.charge(tx, mine);
        if (run === 1) {
          rivalEnded = lock(mine).then(() => rival.query("ROLLBACK").then(() => rival.release()));
          await expect.poll(lockWaits).toBeGreaterThan(0);
        }
        await deadlocks[how]!(library, tx, theirs);
        await write(tx, `run ${run}`).catch(() => {});
      });
      expect(await kit.settled(1)).toEqual(["processed"]);
      expect([runs.count, await effects(), hooks]).toEqual([2, ["run 2"], library.afterCommit ? [2] : []]);
      expect(await db.rows(`SELECT cents FROM accounts WHERE id LIKE '${id}-_'`)).toEqual([{ cents: 9 }, { cents: 9 }]);
    });

    test("a nested transaction rolls back alone, and commits only with the message", async () => {
      const { kit, library, deliver, write, effects } = await setUp();
      await deliver(async (tx, run) => {
        await library.nested(tx, (inner) => write(inner, `kept ${run}`));
        const failing = library.nested(tx, async (inner) => {
          await write(inner, "undone");
          await library.raw(inner, "INSERT INTO missing VALUES (1)");
        });
        await expect(failing).rejects.toThrow("missing");
        await write(tx, `outer ${run}`);
        if (run === 1) throw new Error("declined");
      });
      expect(await kit.settled(2)).toEqual(["retried:handler-error", "processed"]);
      expect(await effects()).toEqual(["kept 2", "outer 2"]);
    });

    test("a handler that ends the transaction is parked with nothing written, even if it catches the error", async () => {
      const { kit, library, id, write, effects } = await setUp();
      const statements = ["COMMIT", "ROLLBACK", ...(onMysql ? ["BEGIN", "CREATE TABLE early (n INT)"] : [])];
      const endings: Record<string, (tx: any) => Promise<unknown>> = {
        ...Object.fromEntries(statements.map((sql) => [sql, (tx) => library.raw(tx, sql)])),
        ...library.endings,
      };
      await kit.consume(line.name, { guard: inbox() }, async ({ body }, { tx }) => {
        await write(tx, "before");
        await endings[body.ending]!(tx).catch(() => {});
        await write(tx, "after").catch(() => {});
      });
      const names = Object.keys(endings);
      await line.send(...names.map((ending, n) => ({ messageId: `${id}-${n}`, body: { ending } })));
      const { length } = names;
      expect(tally(await kit.settled(2 * length))).toEqual({
        "retried:handler-error": length,
        "parked:handler-error": length,
      });
      for (const event of kit.seen.outcomes) {
        expect(event).toHaveProperty(
          "error.message",
          expect.stringMatching(/"(COMMIT|ROLLBACK|BEGIN|CREATE).*" ended/),
        );
      }
      expect(await effects()).toEqual([]);
    });

    test(`a caught error ${onMysql ? "undoes its statement only" : "fails the message"}`, async () => {
      const { kit, library, deliver, write, effects } = await setUp();
      await deliver(async (tx) => {
        await write(tx, "before");
        await library.raw(tx, "INSERT INTO missing VALUES (1)").catch(() => {});
      });
      const outcomes = onMysql ? ["processed"] : ["retried:handler-error", "parked:handler-error"];
      expect(await kit.settled(outcomes.length)).toEqual(outcomes);
      expect(await effects()).toEqual(onMysql ? ["before"] : []);
      if (!onMysql) expect(kit.seen.outcomes[1]).toHaveProperty("error.message", expect.stringContaining("savepoint"));
    });

    test("a write after the handler returned is refused and reported", async () => {
      const { kit, deliver, write, effects } = await setUp();
      let kept: unknown;
      await deliver((tx) => void (kept = tx));
      expect(await kit.settled(1)).toEqual(["processed"]);
      await expect(write(kept, "late")).rejects.toThrow();
      expect(kit.seen.problems).toEqual([expect.stringContaining("after it had returned")]);
      expect(await effects()).toEqual([]);
    });

    test("a handler that fills the pool and times out is rolled back, and cannot write afterwards", async () => {
      const { kit, deliver, write, effects } = await setUp({ size: 1 });
      const resume = gate();
      let late!: Promise<unknown>;
      await deliver(
        async (tx, run) => {
          if (run > 1) return write(tx, "second");
          await (late = write(tx, "first").then(() => resume.opened.then(() => write(tx, "late"))));
        },
        { timeoutMs: 300 },
      );
      expect(await kit.settled(2)).toEqual(["retried:timeout", "processed"]);
      resume.open();
      await expect(late).rejects.toThrow();
      expect(await effects()).toEqual(["second"]);
    });

    test("a handler that times out in a statement is rolled back", async () => {
      const { kit, library, deliver, write, effects } = await setUp();
      await deliver(
        async (tx, run) => {
          await write(tx, `run ${run}`);
          if (run > 1) return;
          await library.raw(tx, onMysql ? "DO SLEEP(1.8)" : "DO 'BEGIN PERFORM pg_sleep(1.8); END'");
          await write(tx, "late");
        },
        { timeoutMs: 300 },
      );
      expect(await kit.settled(2)).toEqual(["retried:timeout", "processed"]);
      expect(await effects()).toEqual(["run 2"]);
    });

    test.each(["between statements", "in a statement"])("an outage %s uses no retry", async (when) => {
      const proxy = await relay(db.url);
      const { kit, deliver, write, effects } = await setUp({ url: proxy.url });
      await deliver(async (tx, run) => {
        await write(tx, `before ${run}`);
        if (run === 1) {
          proxy.refusing = true;
          if (when === "in a statement") proxy.toServer = () => (proxy.cut(), "drop");
          else await (proxy.cut(), db.rows("SELECT 1"));
        }
        await write(tx, "after");
      });
      await expect.poll(() => kit.seen.storeErrors.length + kit.seen.outcomes.length).toBeGreaterThan(1);
      proxy.heal();
      expect(await kit.settled(1)).toEqual(["processed"]);
      expect([await effects(), kit.seen.problems]).toEqual([["after", "before 2"], []]);
    });

    test.each([
      ["answer", "pass-and-cut", "duplicate:inbox", "run 1"],
      ["request", "cut", "processed", "run 2"],
    ] as const)("a commit whose %s is lost takes effect once", async (_, action, outcome, effect) => {
      const proxy = await relay(db.url);
      const { kit, deliver, write, effects } = await setUp({ url: proxy.url });
      await deliver(
        async (tx, run) => {
          await write(tx, `run ${run}`);
          if (run === 1) proxy.toServer = onFirst(db.name === "MySQL" ? "XA COMMIT" : "COMMIT", action);
        },
        { guard: inbox({ pruneIntervalMs: 0 }) },
      ); // Pruning commits too.
      expect(await kit.settled(1)).toEqual([outcome]);
      expect(await effects()).toEqual([effect]);
    });

    test("batches, versioned() and uniqueColumn() work through it", async () => {
      const { kit, id, write, effects } = await setUp();
      const message = (version: number) => ({ messageId: `${id}-${version}`, body: { version } });
      const run = async (start: Promise<{ close(): Promise<void> }>, total: number, ...versions: number[]) => {
        const consumer = await start;
        await line.send(...versions.map(message));
        await kit.settled(total);
        await consumer.close();
      };
      const batches = kit.consumeBatch(line.name, { guard: inbox() }, (messages, { tx }) =>
        Promise.all(messages.map(({ body }) => write(tx, `batch ${body.version}`))),
      );
      await run(batches, 3, 1, 2, 1);
      const parcels = versioned({
        table: "parcels",
        id: () => id,
        version: ({ body }) => body.version,
        create: () => ({}),
      });
      const versions = kit.consume(line.name, { guard: parcels, concurrency: 1 }, (m, { tx }) =>
        write(tx, `version ${m.body.version}`),
      );
      await run(versions, 6, 1, 2, 1);
      const members = uniqueColumn({ table: "members", column: "email", finishedColumn: "done" });
      await run(
        kit.consume(line.name, { guard: members, concurrency: 1 }, (_, { tx }) => write(tx, "member")),
        8,
        1,
        1,
      );
      expect(await effects()).toEqual(["batch 1", "batch 2", "member", "version 1", "version 2"]);
    });

    test("consume() refuses a missing inbox table", async () => {
      const { deliver } = await setUp();
      await expect(deliver(() => {}, { guard: inbox({ table: "missing" }) })).rejects.toThrow("schemaSql()");
    });

    if (onMysql) {
      test("without XA a handler that commits is parked at once, and its replay runs", async () => {
        const { kit, library, id, deliver, write, effects } = await setUp();
        const handler = async (tx: any, run: number) => {
          if (run === 1) await library.raw(tx, "COMMIT");
          await write(tx, `run ${run}`);
        };
        await deliver(handler, { guard: inbox({ xa: false }), concurrency: 1 });
        await kit.settled(1);
        await line.send(...withIds(id, id));
        expect(await kit.settled(3)).toEqual(["parked:permanent", "processed", "duplicate:inbox"]);
        expect(await effects()).toEqual(["run 2"]);
      });

      test("the pool gets its connection back with the settings that it had", async () => {
        const { kit, library, deliver } = await setUp({ size: 1 });
        const settings = async () => {
          const sql = "SELECT CONCAT_WS(' ', CONNECTION_ID(), @@wait_timeout, @@innodb_lock_wait_timeout) AS found";
          let rows: unknown;
          await library.transaction(async (tx) => (rows = await library.database.read(tx, sql)));
          return rows;
        };
        const before = await settings();
        await deliver((_, run) => run > 1 || Promise.reject(new Error("declined")));
        await kit.settled(2);
        expect(await settings()).toEqual(before);
      });
    }

    if (["TypeORM", "Sequelize", "Prisma"].includes(name))
      test("its default isolation level applies", async () => {
        const { kit, library, deliver } = await setUp({ serializable: true });
        let seen: unknown;
        await deliver(async (tx) => {
          const sql = onMysql
            ? "SELECT isolation_level AS level FROM performance_schema.events_transactions_current WHERE thread_id = PS_CURRENT_THREAD_ID()"
            : "SELECT upper(current_setting('transaction_isolation')) AS level";
          seen = await library.database.read(tx, sql);
        });
        expect(await kit.settled(1)).toEqual(["processed"]);
        expect(seen).toEqual([{ level: "SERIALIZABLE" }]);
      });

    test("the outbox publishes what was committed, and nothing that was rolled back", async () => {
      const next = uniqueName("next");
      const topology = {
        exchanges: { [line.name]: { type: "topic" }, [next]: { type: "fanout" } },
        queues: { [line.name]: { bind: { [line.name]: "go.#" }, retry: ["20ms"] }, [next]: { bind: { [next]: "" } } },
        apps: { service: { consumes: [line.name], publishes: [next], outbox: true } },
      };
      const library = await openLibrary();
      const kit = await (await stack.deploy(topology, "service")).kit({ database: library.database });
      // Each of these is a placeholder or an escape to some library.
      const text = `'?' \\? ?? $1 $$ :name \\ "é" 😀`;

      const abandoned = library.transaction(async (tx) => {
        await kit.outbox.add(tx, next, "", { from: "rolled back" });
        throw new Error("declined");
      });
      await expect(abandoned).rejects.toThrow("declined");
      let adds: Promise<unknown>[] = [];
      const interrupted = library.transaction((tx) => {
        adds = [1, 2, undefined].map((body) => kit.outbox.add(tx, next, "", body, { orderKey: "k" }));
        return Promise.all(adds);
      });
      await expect(interrupted).rejects.toThrow("JSON value");
      await Promise.allSettled(adds);
      await expect(kit.outbox.add(library.root, next, "", { from: "no transaction" })).rejects.toThrow("transaction");
      const callers = ["first", "second", "third"];
      await library.transaction((tx) =>
        Promise.all(callers.map((from) => kit.outbox.add(tx, next, "", { from, text }, { orderKey: text }))),
      );

      let runs = 0;
      await kit.consume(line.name, { guard: inbox(), concurrency: 1 }, async (_, { publish }) => {
        await publish(next, "", { from: `run ${++runs}`, text }, { orderKey: text });
        if (runs === 1) throw new Error("declined");
      });
      await line.send(...withIds(next, next));
      expect(tally(await kit.settled(3))).toEqual({ "retried:handler-error": 1, processed: 1, "duplicate:inbox": 1 });

      await expect.poll(() => db.rows("SELECT id FROM oncemq_outbox")).toEqual([]);
      const bodies = (await stack.take(next, 4)).map(({ content }) => JSON.parse(content.toString()));
      expect(bodies).toEqual([...callers, "run 2"].map((from) => ({ from, text })));
      expect(await stack.depth(next)).toBe(0);
    });
  });

  /** How many statements in this database wait for a lock. */
  async function lockWaits() {
    const waits = onMysql
      ? "performance_schema.data_locks WHERE lock_status = 'WAITING' AND object_schema = DATABASE()"
      : "pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()";
    return (await db.rows(`SELECT 1 FROM ${waits}`)).length;
  }
}
