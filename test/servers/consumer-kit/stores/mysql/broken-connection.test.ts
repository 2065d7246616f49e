import { execa } from "execa";
import { expect, test } from "vitest";
import { packagePath } from "../../../../../infra/base/package.ts";
import { sharedMysql } from "../../../../support/servers.ts";

const HOUR_MS = 3_600_000;

/** Runs one of the kit's statements in a process of its own, and gives the error's code once that has ended. */
async function failureOf(timeoutMs: number, meanwhile: string) {
  const script = `
    import { createConnection } from "mysql2/promise";
    import { Session } from "./consumer-kit/stores/mysql/transactions.ts";
    const connection = await createConnection(process.env.MYSQL_URL);
    const session = new Session(connection, ${timeoutMs});
    const running = session.run("SELECT SLEEP(2)").catch(() => undefined);
    ${meanwhile};
    await running;
    console.log(session.spoiled?.code);
    connection.destroy();`;
  const options = { cwd: packagePath(), env: { MYSQL_URL: (await sharedMysql()).url() }, timeout: 60_000 };
  return (await execa(process.execPath, ["--import", "tsx", "--input-type=module", "--eval", script], options)).stdout;
}

test.concurrent("a statement whose connection breaks leaves no timer to keep the process alive", async () => {
  const cut = `connection.connection.stream.destroy(Object.assign(new Error("cut"), { code: "ECONNRESET" }))`;
  expect(await failureOf(HOUR_MS, cut)).toBe("ECONNRESET");
});

test.concurrent("a statement that outlasts its timeout spoils the transaction", async () => {
  expect(await failureOf(50, "")).toBe("PROTOCOL_SEQUENCE_TIMEOUT");
});
