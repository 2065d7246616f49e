import { execa } from "execa";
import { expect, test } from "vitest";
import { packagePath } from "../../../../../infra/base/package.ts";
import { sharedMysql } from "../../../../support/servers.ts";

const HOUR_MS = 3_600_000;

/** Runs one of the kit's statements in a process of its own, and gives the error's code once that has ended. */
async function failureOf(timeoutMs: number, meanwhile: string) {
  const script = `
    import { createPool } from "mysql2/promise";
    import { openStore } from "./consumer-kit/stores/open-store.ts";
    const pool = createPool(process.env.MYSQL_URL);
    let connection;
    pool.on("connection", (opened) => (connection = opened));
    const sleep = (sql) => {
      const running = sql.read("SELECT SLEEP(2)");
      ${meanwhile};
      return running;
    };
    const { cause } = await (await openStore(pool)).transaction(sleep, { timeoutMs: ${timeoutMs} }).catch((error) => error);
    console.log(cause.code ?? cause.name);
    await pool.end();`;
  const options = { cwd: packagePath(), env: { MYSQL_URL: (await sharedMysql()).url() }, timeout: 60_000 };
  return (await execa(process.execPath, ["--import", "tsx", "--input-type=module", "--eval", script], options)).stdout;
}

test.concurrent("a statement whose connection breaks leaves no timer to keep the process alive", async () => {
  const cut = `connection.stream.destroy(Object.assign(new Error("cut"), { code: "ECONNRESET" }))`;
  expect(await failureOf(HOUR_MS, cut)).toBe("ECONNRESET");
});

test.concurrent("a statement that outlasts its timeout fails the transaction", async () => {
  expect(await failureOf(50, "")).toBe("StatementTimeoutError");
});
