/** What a library cannot support is refused at `consume()`, by name. */
import { PrismaMariaDb } from "@prisma/adapter-mariadb";
import { drizzle as drizzleMysql } from "drizzle-orm/mysql2";
import { drizzle as drizzlePg } from "drizzle-orm/node-postgres";
import { drizzle as drizzleProxy } from "drizzle-orm/pg-proxy";
import knex from "knex";
import * as kysely from "kysely";
import { createConnection } from "mysql2/promise";
import pg from "pg";
import { Sequelize } from "sequelize";
import { DataSource } from "typeorm";
import { expect, onTestFinished, test } from "vitest";
import * as kit from "../../consumer-kit/index.ts";
import { openStack } from "../servers/consumer-kit/support/stack.ts";
import { PrismaClient } from "./dist/mysql/client.ts";

const stack = await openStack();
const line = await stack.line();
const url = stack.mysql.url(stack.vhost);

const kyselyOn = (Adapter: new () => kysely.DialectAdapter, driver = new kysely.DummyDriver()) =>
  new kysely.Kysely({
    dialect: {
      createAdapter: () => new Adapter(),
      createDriver: () => driver,
      createIntrospector: (db) => new kysely.PostgresIntrospector(db),
      createQueryCompiler: () => new kysely.PostgresQueryCompiler(),
    },
  });

function prismaOn(adapter: PrismaMariaDb) {
  const client = new PrismaClient({ adapter });
  onTestFinished(() => client.$disconnect());
  return kit.fromPrisma(client);
}

const cases: Record<string, () => kit.Database<any> | Promise<kit.Database<any>>> = {
  "Drizzle's PgRemote driver is not supported": () => kit.fromDrizzle(drizzleProxy(async () => ({ rows: [] }))),
  "Drizzle on a single connection is not supported, because": () => kit.fromDrizzle(drizzlePg(new pg.Client())),
  async "Drizzle on a single connection is not supported"() {
    const connection = await createConnection(url);
    onTestFinished(() => connection.end());
    return kit.fromDrizzle(drizzleMysql(connection));
  },
  "Kysely's Sqlite dialect is not supported": () => kit.fromKysely(kyselyOn(kysely.SqliteAdapter)),
  "Kysely's Mssql dialect is not supported": () => kit.fromKysely(kyselyOn(kysely.MssqlAdapter)),
  "This Kysely driver has no interactive transactions"() {
    const beginTransaction = () => Promise.reject(new Error("Transactions are not supported over HTTP"));
    const driver = Object.assign(new kysely.DummyDriver(), { beginTransaction });
    return kit.fromKysely(kyselyOn(kysely.PostgresAdapter, driver));
  },
  "TypeORM's cockroachdb driver is not supported": () =>
    kit.fromTypeOrm(new DataSource({ type: "cockroachdb" } as never)),
  "The TypeORM data source is not ready": () => kit.fromTypeOrm(new DataSource({ type: "mysql", url })),
  "Sequelize's mariadb dialect is not supported": () => kit.fromSequelize(new Sequelize({ dialect: "mariadb" })),
  "Knex's pg-redshift client is not supported": () => kit.fromKnex(knex({ client: "redshift" })),
  "Prisma on MySQL needs the text protocol": () => prismaOn(new PrismaMariaDb(url)),
  "Prisma with @prisma/adapter-planetscale is not supported": () =>
    prismaOn(Object.assign(new PrismaMariaDb(url), { adapterName: "@prisma/adapter-planetscale" })),
  ...Object.fromEntries(
    (["fromDrizzle", "fromKysely", "fromTypeOrm", "fromPrisma", "fromSequelize", "fromKnex"] as const).map((name) => [
      `${name}() takes`,
      () => kit[name](stack.pool as never),
    ]),
  ),
};

test.each(Object.keys(cases))("%s", async (message) => {
  const service = await line.kit({ database: await cases[message]!() });
  await expect(service.consume(line.name, { guard: kit.inbox() }, () => {})).rejects.toThrow(message);
});
