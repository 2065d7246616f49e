import type { Database } from "../core/database.ts";
import type { Pool } from "../core/peers.ts";
import type { PgDatabase } from "../core/pg.ts";
import { mysql } from "./mysql/dialect.ts";
import { MysqlDriver } from "./mysql/driver.ts";
import type { Driver } from "./sql/dialect.ts";
import { ormDriver } from "./sql/orm-driver.ts";
import { SqlStore } from "./sql/store.ts";

const stores = new WeakMap<object, SqlStore>();

/** The store of a `database` or a `mysql2/promise` pool. All who ask get the same one, and so share its connections. */
export async function openStore(source: Database | Pool): Promise<SqlStore> {
  const driver = await driverOf(source);
  const store = stores.get(source) ?? new SqlStore(driver);
  stores.set(source, store);
  return store;
}

async function driverOf(source: Database | Pool): Promise<Driver> {
  if ("getConnection" in source) return new MysqlDriver(source);
  if (![typeof source.transaction, typeof source.write, typeof source.read].every((type) => type === "function")) {
    throw new TypeError("database must come from an adapter, such as fromPg(pool) or fromDrizzle(db)");
  }
  await source.check?.();
  if (source.dialect === "mysql") return ormDriver(source, mysql);
  if ("pgPool" in source) return (await import("./postgres/driver.ts")).pgDriver(source as PgDatabase);
  if (source.dialect === "postgres") return ormDriver(source, (await import("./postgres/dialect.ts")).postgres);
  throw new TypeError(`A database's dialect must be "mysql" or "postgres", but is ${JSON.stringify(source.dialect)}`);
}
