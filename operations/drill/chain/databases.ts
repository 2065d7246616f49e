import type { Connection } from "mysql2/promise";
import { schemaSql } from "../../../consumer-kit/stores/schema.ts";
import { ACCOUNTS, type Service, SERVICES } from "./workload.ts";

/** The name of each service's database. */
export type Databases = Record<Service, string>;

const WRITTEN_AT =
  "written_at BIGINT NOT NULL DEFAULT (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000)";

/** Times are in milliseconds since 1970. No key of `postings` or `updates` stops a repeat. */
const SCHEMAS: Record<Service, string[]> = {
  payments: [
    `CREATE TABLE transfers (
      id INT NOT NULL PRIMARY KEY,
      account INT NOT NULL,
      amount INT NOT NULL,
      fails_once BOOLEAN NOT NULL,
      issued_at BIGINT NOT NULL,
      ${WRITTEN_AT}
    )`,
  ],
  ledger: [
    "CREATE TABLE accounts (id INT NOT NULL PRIMARY KEY, version INT NOT NULL DEFAULT 0, balance BIGINT NOT NULL DEFAULT 0)",
    `INSERT INTO accounts (id) VALUES ${Array.from({ length: ACCOUNTS }, (_, id) => `(${id})`).join()}`,
    `CREATE TABLE postings (
      id BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
      transfer INT NOT NULL,
      posting BIGINT NOT NULL,
      KEY (transfer, posting)
    )`,
  ],
  statements: [
    `CREATE TABLE updates (
      id BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
      transfer INT NOT NULL,
      posting BIGINT NOT NULL,
      account INT NOT NULL,
      version INT NOT NULL,
      balance BIGINT NOT NULL,
      ${WRITTEN_AT},
      KEY (transfer, posting)
    )`,
  ],
};

export function databasesOf(prefix: string): Databases {
  return Object.fromEntries(SERVICES.map((service) => [service, `${prefix}_${service}`])) as Databases;
}

export async function createDatabases(mysql: Connection, databases: Databases): Promise<void> {
  for (const service of SERVICES) {
    await mysql.query("CREATE DATABASE ??", [databases[service]]);
    await mysql.query("USE ??", [databases[service]]);
    for (const statement of [...schemaSql("mysql"), ...SCHEMAS[service]]) await mysql.query(statement);
  }
}

export async function dropDatabases(mysql: Connection, databases: Databases): Promise<void> {
  for (const name of Object.values(databases)) await mysql.query("DROP DATABASE IF EXISTS ??", [name]);
}
