// One story, in order: a user runs the released version, and then installs the working tree over it.
import { copyFileSync, existsSync, mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { parseEnv } from "node:util";
import amqplib from "amqplib";
import { createConnection } from "mysql2/promise";
import { afterAll, beforeAll, expect, test } from "vitest";
import { packagePath } from "../../infra/base/package.ts";
import { processesUnder } from "../../infra/supervisor/processes.ts";
import { removeWithServers } from "../support/servers.ts";
import { checkOutRelease, fixture, pack, type Service, shellIn, startService } from "./support.ts";

const root = mkdtempSync(join(tmpdir(), "oncemq upgrade "));
const [released, project] = [join(root, "released"), join(root, "project")];
const run = shellIn(project);
const oncemq = async (...args: string[]) => (await run("node_modules/.bin/oncemq", args)).stdout;

let workingTree: string;
/** The variables that the released version printed. Both services keep them to the end. */
let env: Record<string, string>;
let old: Service;
let fresh: Service;
let resourcesBefore: object[];

/** A replaced resource has a new creation time, even where it keeps its id. */
async function resources() {
  const { deployment } = JSON.parse(await oncemq("pulumi", "stack", "export", "--stack", "local"));
  return deployment.resources.map(({ urn, id, created }: any) => ({ urn, id, created }));
}

async function effects(queue: string) {
  const mysql = await createConnection({ uri: env.MYSQL_URL });
  const [rows] = await mysql.query("SELECT id, seen FROM effects WHERE queue = ? ORDER BY id", [queue]);
  await mysql.end();
  return (rows as any[]).map(({ id, seen }) => ({ id, ...seen }));
}

const pay = (service: Service, id: string, body = {}, options = {}) =>
  service.call("publish", "orders", "payments", { id, ...body }, { messageId: id, ...options });
/** The key is the fingerprint, so each copy has a message id of its own. */
const mail = (service: Service, id: string, messageId: string) =>
  service.call("publish", "notices", "mails", { id }, { messageId, headers: { language: "fr", tries: [1, 2] } });

/** Whether the broker stores a second message whose broker key is null. The released plugin refuses it. */
async function storesSecondNullKey() {
  const connection = await amqplib.connect(env.AMQP_URLS!.split(",")[0]!);
  const channel = await connection.createConfirmChannel();
  const options = { headers: { "x-deduplication-header": null } };
  const send = () => new Promise((resolve) => channel.publish("orders", "keyless", Buffer.alloc(0), options, resolve));
  await send();
  const refusal = await send();
  await connection.close();
  return !refusal;
}

/** Waits for exactly these outcomes, in any order, and clears them. */
async function expectOutcomes({ outcomes }: Service, queue: string, expected: string[]) {
  await expect.poll(() => outcomes[queue]!.length).toBeGreaterThanOrEqual(expected.length);
  expect(outcomes[queue]!.splice(0).sort()).toEqual(expected.toSorted());
}

/** Uses the compiler of the released lockfile. */
function compileReleasedProgram() {
  copyFileSync(fixture("released-types.mts"), join(project, "released-types.mts"));
  const flags = "--noEmit --strict --skipLibCheck --target es2023 --module nodenext --types node".split(" ");
  const typeRoots = join(released, "node_modules/@types");
  return run(join(released, "node_modules/.bin/tsc"), [...flags, "--typeRoots", typeRoots, "released-types.mts"]);
}

beforeAll(async () => {
  const packRelease = () => checkOutRelease(released).then(() => pack(released, join(root, "old")));
  writeFileSync(join(project, "package.json"), JSON.stringify({ private: true, type: "module" }));
  const installRelease = async () => run`npm install ${await packRelease()}`;
  [workingTree] = await Promise.all([pack(packagePath(), join(root, "new")), installRelease()]);
  copyFileSync(fixture("topology.ts"), join(project, "topology.ts"));
  await oncemq("init");
  await Promise.all([oncemq("up", "--no-demo"), compileReleasedProgram()]);
  env = parseEnv(await oncemq("env", "--app", "billing")) as typeof env;
  resourcesBefore = await resources();
  old = await startService(released, "old", env);
});

afterAll(async () => {
  for (const service of [old, fresh]) service?.kill();
  await removeWithServers(root);
});

test("the released version processes, retries, parks and queues messages", async () => {
  for (const queue of ["payments", "mails", "traffic"]) await old.call("consume", queue);
  await old.call("startTraffic");
  await mail(old, "sent-by-old", "first");
  await expectOutcomes(old, "mails", ["first processed"]);

  await pay(old, "done");
  await pay(old, "parked", { parkedBy: "old" });
  await pay(old, "delayed", { failures: 2 });
  await expectOutcomes(old, "payments", [
    "done processed",
    "parked parked permanent",
    "delayed retried handler-error 1000",
    "delayed retried handler-error 3600000",
  ]);
  await pay(old, "handed-over", { failures: 1, heldBy: "old" });
  await expectOutcomes(old, "payments", ["handed-over retried handler-error 1000", "handed-over held"]);
  await old.call("cancel", "payments");
  expect([await pay(old, "queued"), await pay(old, "queued")]).toEqual(["stored", "duplicate"]);
});

test("the working tree installs over it, a released program still compiles, and up replaces no resource", async () => {
  await run`npm install ${workingTree}`;
  const installed = JSON.parse(readFileSync(join(project, "node_modules/oncemq/package.json"), "utf8"));
  expect(installed).toEqual(JSON.parse(readFileSync(packagePath("package.json"), "utf8")));

  // Before the first `up`, the commands read the state that the released version wrote.
  expect(parseEnv(await oncemq("env", "--app", "billing"))).toEqual(env);
  expect(await oncemq("key", "show", "payments", "tenant é", "done")).toContain("its writes were committed");

  expect(await storesSecondNullKey()).toBe(false);
  await Promise.all([oncemq("up"), compileReleasedProgram()]);
  expect(await storesSecondNullKey(), "the broker runs the new plugin").toBe(true);
  expect(resourcesBefore.length).toBeGreaterThan(30);
  expect(resourcesBefore).toEqual(resourcesBefore.map(() => expect.objectContaining({ created: expect.any(String) })));
  expect(await resources()).toEqual(expect.arrayContaining(resourcesBefore));
});

test("the queued, delayed and parked messages are all still there", async () => {
  // The columns are ready, unacked, consumers, retrying and parked.
  const status = await oncemq("status");
  expect(status).toMatch(/^ +payments +2 +0 +0 +1 +1$/m);
  expect(status).toContain("No drift");
  expect(JSON.parse(await oncemq("parked", "list", "payments", "--format", "json"))).toMatchObject([
    { id: "parked", reason: "permanent", error: "refused by the old service", routingKey: "payments" },
  ]);
  expect(await pay(old, "queued")).toBe("duplicate");
});

test("the new kit, with the old variables, honours the old inbox rows and retry headers", async () => {
  fresh = await startService(project, "new", env);
  expect(await pay(fresh, "queued")).toBe("duplicate");
  await fresh.call("consume", "traffic");
  await fresh.call("consume", "payments");
  await pay(fresh, "done");
  await pay(fresh, "done", { amount: 2 }, { messageId: "changed" });
  await oncemq("parked", "replay", "payments", "--id", "parked");
  await expectOutcomes(fresh, "payments", [
    "handed-over processed",
    "queued processed",
    "done duplicate inbox",
    "changed parked conflict",
    "parked processed",
  ]);
  const origin = { exchange: "orders", routingKey: "payments" };
  expect(await effects("payments")).toEqual([
    { id: "done", version: "old", attempt: 1, ...origin },
    { id: "handed-over", version: "new", attempt: 2, ...origin },
    { id: "parked", version: "new", attempt: 1, ...origin },
    { id: "queued", version: "new", attempt: 1, ...origin },
  ]);
});

test("the old service, never restarted, honours the new kit's inbox rows and retry headers", async () => {
  await pay(fresh, "back", { failures: 1, heldBy: "new" });
  await expectOutcomes(fresh, "payments", ["back retried handler-error 1000", "back held"]);
  await fresh.call("cancel", "payments");

  await old.call("consume", "payments");
  await pay(old, "queued");
  await pay(old, "late", { parkedBy: "old" });
  await expectOutcomes(old, "payments", ["back processed", "queued duplicate inbox", "late parked permanent"]);
  expect(await effects("payments")).toContainEqual(expect.objectContaining({ id: "back", version: "old", attempt: 2 }));
});

test("each kit honours the other's fingerprints and Redis records", async () => {
  await old.call("cancel", "mails");
  await fresh.call("consume", "mails");
  await mail(fresh, "sent-by-old", "second");
  await mail(fresh, "sent-by-new", "third");
  await expectOutcomes(fresh, "mails", ["second duplicate redis", "third processed"]);

  await fresh.call("cancel", "mails");
  await old.call("consume", "mails");
  await mail(old, "sent-by-new", "fourth");
  await mail(old, "sent-last", "fifth");
  await expectOutcomes(old, "mails", ["fourth duplicate redis", "fifth processed"]);
  expect((await effects("mails")).map(({ id }) => id)).toEqual(["sent-by-new", "sent-by-old", "sent-last"]);
});

test("each message that the old service published during the upgrade took effect once", async () => {
  await expect.poll(() => fresh.outcomes.traffic!.length).toBeGreaterThan(0);
  const accepted: string[] = await old.call("stopTraffic");
  await expect.poll(() => oncemq("status")).toMatch(/^ +traffic +0 +0 +2 +0 +0$/m);
  expect((await effects("traffic")).map(({ id }) => id).sort()).toEqual(accepted.sort());
});

test("destroy removes the servers and their data", async () => {
  for (const service of [old, fresh]) service.kill();
  const servers = join(project, ".oncemq/servers/local");
  expect(processesUnder(servers)).not.toEqual([]);
  await oncemq("destroy", "--yes");
  expect([processesUnder(servers), existsSync(servers)]).toEqual([[], false]);
  await expect(oncemq("env")).rejects.toThrow("is not up");
});
