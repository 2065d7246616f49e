import { escape, escapeId } from "mysql2";
import { INBOX_TABLE_SQL, OUTBOX_LOCKS_TABLE_SQL, OUTBOX_TABLE_SQL } from "../../consumer-kit/stores/mysql/tables.ts";
import { generationsUpTo, livePasswords, mysqlUser } from "../base/credentials.ts";
import type { Login } from "../base/environment.ts";
import type { Rotated } from "../base/target.ts";

export interface MysqlConfig {
  bind: string;
  port: number;
  bufferPoolBytes?: number;
}

export function myCnf({ bind, port, bufferPoolBytes = 256 * 2 ** 20 }: MysqlConfig): string {
  return [
    "[mysqld]",
    `bind-address = ${bind}`,
    `port = ${port}`,
    "mysqlx = OFF",
    "skip-name-resolve",
    // Builds differ in their default.
    "character-set-server = utf8mb4",
    "collation-server = utf8mb4_0900_ai_ci",
    "secure-file-priv = NULL",
    "max-connections = 500",
    `innodb-buffer-pool-size = ${bufferPoolBytes}`,
    // The inbox's promise rests on this: a commit is on disk before its message is acknowledged.
    "innodb-flush-log-at-trx-commit = 1",
    // There is no replica to read a binary log, and it would add a second flush to every commit.
    "skip-log-bin",
    // The inbox uses XA, under which MySQL otherwise refuses a handler's temporary tables.
    "xa-detach-on-prepare = OFF",
    "",
  ].join("\n");
}

/** Run once, on a new data directory: the administrator takes the place of `root`, which has no password. */
export function administratorSql(login: Login): string[] {
  return [
    ...userSql(login),
    `GRANT ALL ON *.* TO ${account(login)} WITH GRANT OPTION`,
    "DROP USER IF EXISTS 'root'@'localhost'",
  ];
}

/** An app's database, user and tables. Safe to run again, which applies a new password or adds the outbox. */
export function appSql(database: string, login: Login, { outbox = false } = {}): string[] {
  return [
    `CREATE DATABASE IF NOT EXISTS ${escapeId(database, true)}`,
    ...userSql(login),
    // In a grant, "_" and "%" are wildcards that would reach other apps' databases.
    `GRANT ALL ON ${escapeId(database.replace(/[_%\\]/g, "\\$&"), true)}.* TO ${account(login)}`,
    `USE ${escapeId(database, true)}`,
    INBOX_TABLE_SQL,
    ...(outbox ? [OUTBOX_TABLE_SQL, OUTBOX_LOCKS_TABLE_SQL] : []),
  ];
}

/**
 * `appSql` for an app that has been rotated. An ended user is locked and not dropped, because the triggers, views and
 * routines that it made still run as that user.
 */
export function rotatedAppSql(app: string, rotated: Rotated, options: { outbox?: boolean } = {}): string[] {
  const live = livePasswords(rotated);
  return [
    ...live.flatMap(([generation, password]) => appSql(app, { user: mysqlUser(app, generation), password }, options)),
    ...generationsUpTo(rotated.generation - live.length).map(
      (generation) => `ALTER USER IF EXISTS ${account({ user: mysqlUser(app, generation) })} ACCOUNT LOCK`,
    ),
  ];
}

/** An app's users up to this generation, the ended ones too. */
export function appUsers(app: string, generation = 1): string[] {
  return generationsUpTo(generation).map((each) => mysqlUser(app, each));
}

/** An app that leaves the topology loses its user. Its database is kept. */
export function removeAppSql(login: Pick<Login, "user">): string[] {
  return [`DROP USER IF EXISTS ${account(login)}`];
}

function userSql(login: Login): string[] {
  const identified = `${account(login)} IDENTIFIED BY ${escape(login.password)}`;
  return [`CREATE USER IF NOT EXISTS ${identified}`, `ALTER USER ${identified}`];
}

function account({ user }: Pick<Login, "user">): string {
  return `${escape(user)}@'%'`;
}
