/** Each real library behind one interface. `insert` and `charge` use its query builder or models, as a handler would. */
import { readFileSync } from "node:fs";
import { PrismaMariaDb } from "@prisma/adapter-mariadb";
import { PrismaPg } from "@prisma/adapter-pg";
import { eq, sql as drizzleSql } from "drizzle-orm";
import * as mysqlCore from "drizzle-orm/mysql-core";
import { drizzle as drizzleMysql } from "drizzle-orm/mysql2";
import { drizzle as drizzlePg } from "drizzle-orm/node-postgres";
import * as pgCore from "drizzle-orm/pg-core";
import knex from "knex";
import { CamelCasePlugin, Kysely, MysqlDialect, PostgresDialect, sql as kyselySql } from "kysely";
import { createPool as createMariadbPool } from "mariadb";
import { createPool } from "mysql2";
import pg from "pg";
import { DataTypes, Sequelize } from "sequelize";
import { DataSource, EntitySchema } from "typeorm";
import { expect } from "vitest";
import * as kit from "../../consumer-kit/index.ts";
import { PrismaClient as MysqlPrisma } from "./dist/mysql/client.ts";
import { PrismaClient as PostgresPrisma } from "./dist/postgres/client.ts";

export type Dialect = "mysql" | "postgres";
type Work = (tx: any) => Promise<unknown>;

export interface Library {
  database: kit.Database<any>;
  insert(tx: any, effect: { queue: string; id: string }): Promise<unknown>;
  /** Takes a cent from an account. */
  charge(tx: any, id: string): Promise<unknown>;
  /** Reads an account, by a part of the library that the other functions do not use. */
  balance(tx: any, id: string): Promise<unknown>;
  raw(tx: any, sql: string): Promise<unknown>;
  /** A transaction of the caller's own. */
  transaction(work: Work): Promise<unknown>;
  nested(tx: any, work: Work): Promise<unknown>;
  /** The library's own ways to end a transaction. */
  endings?: Record<string, Work>;
  /** Calls `hook` as the library does after a commit. */
  afterCommit?(tx: any, hook: () => void): void;
  /** The library itself, which is not a transaction. */
  root: unknown;
  close(): Promise<unknown>;
}

export interface Settings {
  dialect: Dialect;
  url: string;
  /** The size of the pool. */
  size: number;
  /** For a library that has a default isolation level. */
  serializable?: boolean;
}

const ignore = () => {};
const mysqlPool = (uri: string, connectionLimit: number) => createPool({ uri, connectionLimit });
const mariadbUrl = (url: string, size: number) => `${url}&connectionLimit=${size}&minimumIdle=1&acquireTimeout=2000`;

async function withSavepoint(raw: Library["raw"], tx: unknown, work: Work) {
  await raw(tx, "SAVEPOINT mine");
  try {
    await work(tx);
  } catch (error) {
    await raw(tx, "ROLLBACK TO SAVEPOINT mine");
    throw error;
  }
}

const pgPool = (connectionString: string, max: number) => new pg.Pool({ connectionString, max }).on("error", ignore);

export const libraries: Record<string, (settings: Settings) => Promise<Library>> = {
  async Drizzle({ dialect, url, size }) {
    const core: any = dialect === "mysql" ? mysqlCore : pgCore;
    const table = core.mysqlTable ?? core.pgTable;
    const effects = table("effects", { queue: core.text(), id: core.text() });
    const accounts = table("accounts", { id: core.text(), cents: (core.int ?? core.integer)() });
    const pool: any = dialect === "mysql" ? mysqlPool(url, size).promise() : pgPool(url, size);
    const schema = { accounts };
    const db: any = dialect === "mysql" ? drizzleMysql(pool, { schema, mode: "default" }) : drizzlePg(pool, { schema });
    return {
      database: kit.fromDrizzle(db),
      insert: async (tx, effect) => tx.insert(effects).values(effect),
      charge: async (tx, id) =>
        tx
          .update(accounts)
          .set({ cents: drizzleSql`cents - 1` })
          .where(eq(accounts.id, id)),
      balance: async (tx, id) => (await tx.query.accounts.findFirst({ where: eq(accounts.id, id) })).cents,
      raw: async (tx, sql) => tx.execute(sql),
      transaction: (work) => db.transaction(work),
      nested: (tx, work) => tx.transaction(work),
      root: db,
      close: () => pool.end(),
    };
  },

  async Kysely({ dialect, url, size }) {
    const db = new Kysely<any>({
      dialect:
        dialect === "mysql"
          ? new MysqlDialect({ pool: mysqlPool(url, size) })
          : new PostgresDialect({ pool: pgPool(url, size).on("connect", (client) => client.on("error", ignore)) }),
      plugins: [new CamelCasePlugin()],
    });
    const raw = async (tx: any, sql: string) => kyselySql.raw(sql).execute(tx);
    return {
      database: kit.fromKysely(db),
      insert: async (tx, effect) => tx.insertInto("effects").values(effect).execute(),
      charge: async (tx, id) =>
        tx
          .updateTable("accounts")
          .set({ cents: kyselySql`cents - 1` })
          .where("id", "=", id)
          .execute(),
      async balance(tx, id) {
        const query = tx.selectFrom("accounts").select("cents as centsLeft").where("id", "=", id);
        // On PostgreSQL a stream needs another package.
        if (dialect === "postgres") return (await query.executeTakeFirst()).centsLeft;
        const rows = [];
        for await (const row of query.stream()) rows.push(row);
        return rows[0].centsLeft;
      },
      raw,
      transaction: (work) => db.transaction().execute(work),
      // Kysely has no nested transactions, so its users write savepoints.
      async nested(tx, work) {
        expect(() => tx.transaction()).toThrow("not supported");
        await withSavepoint(raw, tx, work);
      },
      root: db,
      close: () => db.destroy(),
    };
  },

  async TypeORM({ dialect: type, url, size, serializable }) {
    const id = { type: "varchar", primary: true } as const;
    const Effect = new EntitySchema<any>({ name: "effects", columns: { id, queue: { type: "varchar" } } });
    const Account = new EntitySchema<any>({ name: "accounts", columns: { id, cents: { type: "int" } } });
    const source = await new DataSource({
      type,
      url,
      poolSize: size,
      entities: [Effect, Account],
      ...(serializable && { isolationLevel: "SERIALIZABLE" }),
    }).initialize();
    source.subscribers.push({
      // TypeORM also calls it for a nested transaction.
      afterTransactionCommit: ({ queryRunner }) => queryRunner.isTransactionActive || queryRunner.data.hook?.(),
    });
    return {
      database: kit.fromTypeOrm(source),
      insert: (tx, effect) => tx.getRepository(Effect).insert(effect),
      charge: (tx, id) => tx.decrement(Account, { id }, "cents", 1),
      balance: async (tx, id) =>
        (await tx.findOne(Account, { where: { id }, lock: { mode: "pessimistic_write" } })).cents,
      raw: (tx, sql) => tx.query(sql),
      transaction: (work) => source.transaction(work),
      nested: (tx, work) => tx.transaction(work),
      endings: {
        commitTransaction: (tx) => tx.queryRunner.commitTransaction(),
        rollbackTransaction: (tx) => tx.queryRunner.rollbackTransaction(),
      },
      afterCommit: (tx, hook) => (tx.queryRunner.data.hook = hook),
      root: source.manager,
      close: () => source.destroy(),
    };
  },

  async Sequelize({ url, size, serializable }) {
    const db = new Sequelize(url, {
      logging: false,
      pool: { max: size },
      define: { timestamps: false },
      ...(serializable && { isolationLevel: "SERIALIZABLE" }),
    });
    const id = () => ({ type: DataTypes.STRING, primaryKey: true });
    const Effect = db.define("effect", { id: id(), queue: DataTypes.STRING });
    const Account = db.define("account", { id: id(), cents: DataTypes.INTEGER });
    return {
      database: kit.fromSequelize(db),
      insert: (transaction, effect) => Effect.create(effect, { transaction }),
      charge: (transaction, id) => Account.decrement("cents", { where: { id }, transaction }),
      balance: async (transaction, id) => (await Account.findOrCreate({ where: { id }, transaction }))[0].get("cents"),
      raw: (transaction, sql) => db.query(sql, { transaction }),
      transaction: (work) => db.transaction(work),
      nested: (transaction, work) => db.transaction({ transaction }, work),
      endings: { commit: (tx) => tx.commit(), rollback: (tx) => tx.rollback() },
      afterCommit: (tx, hook) => tx.afterCommit(hook),
      root: db,
      close: () => db.close(),
    };
  },

  async Knex({ dialect, url: connection, size }) {
    const client = dialect === "mysql" ? "mysql2" : "pg";
    const db = knex({ client, connection, pool: { min: 0, max: size }, log: { warn: ignore } });
    return {
      database: kit.fromKnex(db),
      insert: async (tx, effect) => tx("effects").insert(effect),
      charge: async (tx, id) => tx("accounts").where({ id }).decrement("cents", 1),
      balance: async (tx, id) => (await db("accounts").transacting(tx).forUpdate().where({ id }).first()).cents,
      raw: async (tx, sql) => tx.raw(sql),
      transaction: (work) => db.transaction(work),
      nested: (tx, work) => tx.transaction(work),
      endings: { commit: (tx) => tx.commit(), rollback: (tx) => tx.rollback() },
      afterCommit: (tx, hook) => tx.executionPromise.then(hook, ignore),
      root: db,
      close: () => db.destroy(),
    };
  },

  async Prisma({ dialect, url, size, serializable }) {
    // The kit must not be bound by the client's limit on a transaction.
    const transactionOptions = { timeout: 1, ...(serializable && { isolationLevel: "Serializable" as const }) };
    const db: any =
      dialect === "mysql"
        ? new MysqlPrisma({
            adapter: new PrismaMariaDb(mariadbUrl(url, size), { useTextProtocol: true }),
            transactionOptions,
          })
        : new PostgresPrisma({ adapter: new PrismaPg({ connectionString: url, max: size }), transactionOptions });
    return {
      database: kit.fromPrisma(db),
      insert: async (tx, data) => tx.effect.create({ data }),
      charge: async (tx, id) => tx.account.update({ where: { id }, data: { cents: { decrement: 1 } } }),
      balance: async (tx, id) => (await tx.$queryRaw`SELECT cents FROM accounts WHERE id = ${id}`)[0].cents,
      raw: async (tx, sql) => tx.$executeRawUnsafe(sql),
      transaction: (work) => db.$transaction(work, { timeout: 60_000, maxWait: 60_000 }),
      nested: (tx, work) => tx.$transaction(work),
      root: db,
      close: () => db.$disconnect(),
    };
  },
};

/** A client library whose `tx` has only `query`. `mark` writes the placeholder of a numbered parameter. */
function plainClient(
  database: kit.Database<any>,
  pool: { end(): Promise<void> },
  mark: (n: number) => string,
): Library {
  const raw = (tx: any, sql: string) => tx.query(sql);
  return {
    database,
    insert: (tx, { queue, id }) =>
      tx.query(`INSERT INTO effects (queue, id) VALUES (${mark(1)}, ${mark(2)})`, [queue, id]),
    charge: (tx, id) => tx.query(`UPDATE accounts SET cents = cents - 1 WHERE id = ${mark(1)}`, [id]),
    balance: async (tx, id) => (await database.read(tx, `SELECT cents FROM accounts WHERE id = '${id}'`))[0]!.cents,
    raw,
    transaction: (work) => database.transaction(async (tx) => void (await work(tx))),
    nested: (tx, work) => withSavepoint(raw, tx, work),
    root: pool,
    close: () => pool.end(),
  };
}

/** The libraries that serve one database only. */
export const onlyOn: Record<Dialect, typeof libraries> = {
  postgres: {
    async pg({ url, size }) {
      const pool = pgPool(url, size);
      return plainClient(kit.fromPg(pool), pool, (n) => `$${n}`);
    },
  },
  mysql: {
    async "The manual's adapter"({ url, size }) {
      const page = readFileSync(new URL("../../docs/databases.md", import.meta.url), "utf8");
      const code = /^```js\n([^]*?)^```/m.exec(page)![1]!;
      const { fromMariadb } = await import(`data:text/javascript;base64,${Buffer.from(code).toString("base64")}`);
      const pool = createMariadbPool(mariadbUrl(url, size).replace("mysql:", "mariadb:"));
      return plainClient(fromMariadb(pool), pool, () => "?");
    },
  },
};
