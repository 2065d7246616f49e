import { createConnection } from "mysql2/promise";
import { expect, onTestFinished, test } from "vitest";
import { mysqlUser } from "../../../../infra/base/credentials.ts";
import { mysqlUrl } from "../../../../infra/base/environment.ts";
import { appSql, appUsers, removeAppSql, rotatedAppSql } from "../../../../infra/config/mysql.ts";
import { runSql } from "../../../../infra/targets/local/mysql.ts";
import { endMysqlSessions } from "../../../../operations/rotate/clients.ts";
import { sharedMysql, uniqueName } from "../../../support/servers.ts";

test("an ended MySQL user is shut out, and the views and routines that it made still run", async () => {
  const { spec, url } = await sharedMysql();
  // As long as an app's name, and a MySQL user's, can be.
  const app = uniqueName("a".repeat(21));
  const login = async (generation: number) => {
    const own = { user: mysqlUser(app, generation), password: `password ${generation}` };
    const connection = await createConnection(
      mysqlUrl({ address: { host: "127.0.0.1", port: spec.port }, login: own, database: app }),
    );
    onTestFinished(() => connection.destroy());
    return connection.on("error", () => {});
  };
  onTestFinished(() =>
    runSql(spec, [...appUsers(app, 3).flatMap((user) => removeAppSql({ user })), `DROP DATABASE \`${app}\``]),
  );

  await runSql(spec, appSql(app, { user: app, password: "password 1" }));
  const first = await login(1);
  await first.query("CREATE VIEW answers AS SELECT COUNT(*) AS n FROM oncemq_inbox");
  await runSql(spec, rotatedAppSql(app, { generation: 2, password: "password 2", previousPassword: "password 1" }));
  await login(1);
  const second = await login(2);

  await runSql(spec, rotatedAppSql(app, { generation: 3, password: "password 3", previousPassword: "password 2" }));
  await endMysqlSessions({ MYSQL_URL: url() }, app, 1);
  await expect(first.query("DO 1")).rejects.toThrow();
  await expect(login(1)).rejects.toThrow("locked");
  for (const connection of [second, await login(3)]) {
    expect((await connection.query("SELECT n FROM answers"))[0]).toEqual([{ n: 0 }]);
  }
});
