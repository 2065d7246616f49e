/** Compiled, never run: the `tx` of each library has exactly that library's type. */
import { int, mysqlTable } from "drizzle-orm/mysql-core";
import type { MySql2Database } from "drizzle-orm/mysql2";
import type { NodePgDatabase } from "drizzle-orm/node-postgres";
import { integer, pgTable } from "drizzle-orm/pg-core";
import type { Knex } from "knex";
import type { Kysely, Transaction as KyselyTransaction } from "kysely";
import type { Pool } from "pg";
import type { Sequelize, Transaction as SequelizeTransaction } from "sequelize";
import type { DataSource, EntityManager } from "typeorm";
import * as kit from "../../../consumer-kit/index.ts";
import type { PrismaClient } from "../dist/postgres/client.ts";

type Same<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
/** `typeOf(value).is<Type>(true)` compiles only if the two types are the same. `any` is the same as no other. */
declare function typeOf<Actual>(value: Actual): { is<Expected>(same: Same<Actual, Expected>): void };

/** The handler's `tx` on a kit with this database. */
declare function txOf<Tx>(database: kit.Database<Tx>): Tx;

interface Tables {
  accounts: { id: string; cents: number };
}
const mysqlSchema = { accounts: mysqlTable("accounts", { cents: int().notNull() }) };
const pgSchema = { accounts: pgTable("accounts", { cents: integer().notNull() }) };
type DrizzleTx<Db extends { transaction(work: never): unknown }> = Parameters<Db["transaction"]>[0] extends (
  tx: infer Tx,
) => unknown
  ? Tx
  : never;

declare const drizzleMysql: MySql2Database<typeof mysqlSchema>;
declare const drizzlePg: NodePgDatabase<typeof pgSchema>;
declare const kysely: Kysely<Tables>;
declare const dataSource: DataSource;
declare const prisma: PrismaClient;
declare const sequelize: Sequelize;
declare const knex: Knex;
declare const pool: Pool;

const guard = kit.inbox();

const onMysql = await kit.connect({ database: kit.fromDrizzle(drizzleMysql) });
await onMysql.consume("q", { guard }, async (_, { tx }) => {
  typeOf(tx).is<DrizzleTx<typeof drizzleMysql>>(true);
  typeOf(await tx.query.accounts.findMany()).is<{ cents: number }[]>(true);
  // @ts-expect-error -- cents is a number
  await tx.insert(mysqlSchema.accounts).values({ cents: "1" });
});
typeOf(await txOf(kit.fromDrizzle(drizzlePg)).select().from(pgSchema.accounts)).is<{ cents: number }[]>(true);

const onKysely = await kit.connect({ database: kit.fromKysely(kysely) });
await onKysely.consume("q", { guard }, (_, { tx }) => typeOf(tx).is<KyselyTransaction<Tables>>(true));

const onTypeOrm = await kit.connect({ database: kit.fromTypeOrm(dataSource) });
await onTypeOrm.consume("q", { guard }, (_, { tx }) => typeOf(tx).is<EntityManager>(true));

const onSequelize = await kit.connect({ database: kit.fromSequelize(sequelize) });
await onSequelize.consume("q", { guard }, (_, { tx }) => typeOf(tx).is<SequelizeTransaction>(true));

const onKnex = await kit.connect({ database: kit.fromKnex(knex) });
await onKnex.consume("q", { guard }, (_, { tx }) => typeOf(tx).is<Knex.Transaction>(true));

const onPrisma = await kit.connect({ database: kit.fromPrisma(prisma) });
await onPrisma.consume("q", { guard }, async (_, { tx }) => {
  typeOf(await tx.account.findMany()).is<{ id: string; cents: number }[]>(true);
  // @ts-expect-error -- a transaction client cannot disconnect
  await tx.$disconnect();
});
const extended = prisma.$extends({ model: { account: { currency: (): string => "EUR" } } });
typeOf(txOf(kit.fromPrisma(extended)).account.currency()).is<string>(true);

const onPg = await kit.connect({ database: kit.fromPg(pool) });
await onPg.consume("q", { guard }, async (_, { tx }) => {
  typeOf((await tx.query<{ cents: number }>("SELECT 1 AS cents")).rows).is<{ cents: number }[]>(true);
});

// Every SQL guard, a chain and a batch give the type of the kit's database.
const isManager = (_: unknown, context: { tx: EntityManager }): unknown => context;
await onTypeOrm.consume("q", { guard: kit.layered() }, isManager);
await onTypeOrm.consume("q", { guard: kit.versioned({ table: "t", id: () => "", version: () => 1 }) }, isManager);
await onTypeOrm.consume("q", { guard: kit.uniqueColumn({ table: "t", column: "c", finishedColumn: "f" }) }, isManager);
await onTypeOrm.consume("q", { guard: kit.chain(kit.cache(), guard) }, isManager);
await onTypeOrm.consumeBatch("q", { guard }, isManager);
// @ts-expect-error -- this kit's database is Knex
await onKnex.consume("q", { guard }, isManager);

// A guard's own database wins.
const database = kit.fromTypeOrm(dataSource);
await onKnex.consume("q", { guard: kit.inbox({ database }) }, isManager);
await onKnex.consume("q", { guard: kit.layered({ inbox: { database } }) }, isManager);

// The outbox takes the transactions that each library gives its caller, and no others.
await drizzleMysql.transaction((tx) => onMysql.outbox.add(tx, "e", "k", {}));
await kysely.transaction().execute((tx) => onKysely.outbox.add(tx, "e", "k", {}));
await dataSource.transaction((tx) => onTypeOrm.outbox.add(tx, "e", "k", {}));
await sequelize.transaction((tx) => onSequelize.outbox.add(tx, "e", "k", {}));
await knex.transaction((tx) => onKnex.outbox.add(tx, "e", "k", {}));
await prisma.$transaction((tx) => onPrisma.outbox.add(tx, "e", "k", {}));
await onPg.outbox.add(await pool.connect(), "e", "k", {});
// @ts-expect-error -- the database is not a transaction
await onMysql.outbox.add(drizzleMysql, "e", "k", {});
