// The packed kit in services outside the checkout: bundled, type-checked, and running the README's example.
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { build } from "esbuild";
import { execa } from "execa";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import webpack from "webpack";
import { schemaSql } from "../../../consumer-kit/index.ts";
import { packagePath } from "../../../infra/base/package.ts";
import { openStack } from "../../servers/consumer-kit/support/stack.ts";

const { line, deploy, rows, depth } = await openStack();
for (const statement of schemaSql("mysql")) await rows(statement);
const root = mkdtempSync(join(tmpdir(), "oncemq bundles "));
afterAll(() => rmSync(root, { recursive: true }));
const checkout = execa({ cwd: packagePath(), preferLocal: true });
let tarball: string;
beforeAll(async () => {
  const { stdout } = await checkout`npm pack --silent --pack-destination ${root} ./consumer-kit`;
  tarball = join(root, stdout.split("\n").at(-1)!);
});

/** A service that has the kit and these packages, in the versions that the checkout has, and nothing else. */
async function install(...packages: string[]) {
  const dir = mkdtempSync(join(root, "service-"));
  const version = (name: string) =>
    JSON.parse(readFileSync(packagePath(`node_modules/${name}/package.json`), "utf8")).version;
  writeFileSync(join(dir, "package.json"), "{}");
  const wanted = [tarball, ...packages.map((name) => `${name}@${version(name)}`)];
  await execa({ cwd: dir })`npm install --prefix ${dir} --prefer-offline --ignore-scripts --no-audit ${wanted}`;
  return (name: string, text: string) => (writeFileSync(join(dir, name), text), join(dir, name));
}

type Format = "esm" | "cjs";
const mainFile = (format: Format) => (format === "esm" ? "main.mjs" : "main.cjs");

/** Each sets the target, the format and the minifier, as any service must, and nothing for the kit. */
const bundlers = {
  async esbuild(entry: string, out: string, format: Format, minify: boolean) {
    const outfile = join(out, mainFile(format));
    const { warnings } = await build({ entryPoints: [entry], outfile, bundle: true, platform: "node", format, minify });
    expect(warnings).toEqual([]);
  },
  async webpack(entry: string, path: string, format: Format, minimize: boolean) {
    const module = format === "esm";
    const stats = await promisify<webpack.Configuration, webpack.Stats>(webpack)({
      entry,
      target: "node20",
      mode: "production",
      optimization: { minimize },
      output: { path, filename: mainFile(format), module },
      experiments: { outputModule: module },
    });
    expect(stats.compilation.errors.map(String)).toEqual([]);
  },
};
type Build = [bundler: keyof typeof bundlers, format: Format, size: "minified" | "plain"];

/** Bundles a service, and starts it away from node_modules with two copies of a message in its queue. */
async function start(entry: string, [bundler, format, size]: Build, headers = {}) {
  const cwd = mkdtempSync(join(root, "bundle-"));
  await bundlers[bundler](entry, cwd, format, size === "minified");
  const [source, target] = [await line(), await line()];
  await source.send({ messageId: "a", headers }, { messageId: "a", headers });
  const env = { ...source.env, QUEUE: source.name, TARGET: target.name };
  const child = execa({ cwd, env, extendEnv: false, reject: false })`${process.execPath} ${mainFile(format)}`;
  onTestFinished(() => void child.kill("SIGKILL"));
  let output = "";
  child.stdout.on("data", (text) => (output += text));
  await expect.poll(() => output.includes("duplicate") || child.exitCode !== null).toBe(true);
  async function stop() {
    child.stdin.end();
    const { exitCode, stdout, stderr } = await child;
    return { exitCode, stdout, stderr };
  }
  return { source, target, stop };
}

/** A service that prints its outcomes, and closes the kit when its input ends. */
const service = ({ imports = "", options = "{}", guard = "", handler = "" }) => `
  import { connect, ${guard} } from "oncemq-kit";
  ${imports}
  connect(${options}).then((kit) => {
    kit.on("outcome", ({ status }) => console.log(status));
    process.stdin.resume().on("end", () => kit.close());
    return kit.consume(process.env.QUEUE, { guard: ${guard}(), concurrency: 1 }, ${handler});
  });`;

/** webpack's minifier takes seconds, so only the first service goes through it. */
const QUICK: Build[] = [
  ["esbuild", "esm", "minified"],
  ["esbuild", "cjs", "minified"],
  ["webpack", "esm", "plain"],
  ["webpack", "cjs", "plain"],
];

describe("a service with only mysql2", () => {
  let write: Awaited<ReturnType<typeof install>>;
  beforeAll(async () => void (write = await install("mysql2")));

  test.for<Build>([
    ["esbuild", "esm", "plain"],
    ["esbuild", "cjs", "plain"],
    ["esbuild", "esm", "minified"],
    ["esbuild", "cjs", "minified"],
    ["webpack", "esm", "minified"],
    ["webpack", "cjs", "minified"],
  ])("uses its inbox and outbox, bundled by %s as %s, %s", async (how) => {
    const handler = `async ({ messageId }, { tx, publish }) => {
      await tx.execute("INSERT INTO effects (queue, id) VALUES (?, ?)", [process.env.QUEUE, messageId]);
      await publish(process.env.TARGET, "go", "relayed");
    }`;
    const entry = write("main.mjs", service({ options: "{ relay: true }", guard: "inbox", handler }));
    const { source, target, stop } = await start(entry, how);
    await expect.poll(() => rows("SELECT 1 FROM oncemq_outbox")).toEqual([]);
    expect(await stop()).toEqual({ exitCode: 0, stdout: "processed\nduplicate", stderr: "" });
    expect([await source.effects(), await depth(target.name)]).toEqual([["a"], 1]);
  });

  test("is told by its bundle which package a feature lacks", async () => {
    const entry = write("redis.mjs", service({ guard: "redisGuard", handler: "() => {}" }));
    const { stop } = await start(entry, ["esbuild", "esm", "plain"]);
    expect((await stop()).stderr).toMatch(/^Error: .* Run: npm install ioredis$/m);
  });

  test("type-checks, with the kit's declaration files", async () => {
    const file = write(
      "typed.mts",
      `import { inbox, typed } from "oncemq-kit";
      import { testKit } from "oncemq-kit/testing";
      const topology = { queues: { payments: {} }, apps: { billing: { consumes: ["payments"] } } } as const;
      const kit = typed<typeof topology, "billing">().wrap((await testKit()).kit);
      await kit.consume("payments", { guard: inbox() }, (_, { tx }) => tx.execute("SELECT 1"));
      // @ts-expect-error
      await kit.consume("paymets", { guard: inbox() }, () => {});`,
    );
    const types = ["--types", "node", "--typeRoots", packagePath("node_modules/@types")];
    expect((await checkout({ reject: false })`tsc --noEmit --strict --module nodenext ${types} ${file}`).stdout).toBe(
      "",
    );
  });
});

describe("a service with ioredis, prom-client and OpenTelemetry", () => {
  let write: Awaited<ReturnType<typeof install>>;
  beforeAll(async () => {
    write = await install("ioredis", "prom-client", "@opentelemetry/api", "@opentelemetry/sdk-trace-node");
  });

  test.for(QUICK)("guards with Redis and continues a trace, bundled by %s as %s, %s", async (how) => {
    const imports = `import { trace } from "@opentelemetry/api";
      import { NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
      new NodeTracerProvider().register();`;
    const handler = "() => console.log(trace.getActiveSpan()?.spanContext().traceId)";
    const entry = write("main.mjs", service({ imports, options: "{ metrics: true }", guard: "redisGuard", handler }));
    const traceId = "ab".repeat(16);
    const { stop } = await start(entry, how, { traceparent: `00-${traceId}-${"cd".repeat(8)}-01` });
    expect(await stop()).toEqual({ exitCode: 0, stdout: `${traceId}\nprocessed\nduplicate`, stderr: "" });
  });
});

test("the README's first consumer loads nothing optional but mysql2", async () => {
  const write = await install("mysql2", "ioredis", "prom-client", "@opentelemetry/api");
  const example = /```ts\n(import \{ connect[^]*?)```/.exec(readFileSync(packagePath("README.md"), "utf8"))![1]!;
  const hooks = `import { writeSync } from "node:fs";
    export const load = (url, context, next) => (writeSync(1, url + "\\n"), next(url, context));`;
  write("hooks.mjs", hooks);
  const register = write(
    "register.mjs",
    'import { register } from "node:module"; register("./hooks.mjs", import.meta.url);',
  );
  const main = write("main.mjs", `${example.replace("oncemq/consumer-kit", "oncemq-kit")}await kit.close();`);
  const { env } = await deploy({ queues: { payments: {} } });
  const { stdout } = await execa({ env, extendEnv: false })`${process.execPath} --import ${register} ${main}`;
  const packages = new Set(stdout.match(/(?<=node_modules\/)[^/]+/g));
  expect([...packages].sort()).toEqual(["amqplib", "lru-cache", "mysql2", "oncemq-kit", "uuid"]);
  expect(stdout).not.toMatch(
    /dist\/(outbox\/(outbox|relay)|testing|adapters\/(opentelemetry|logger)|stores\/postgres\/driver)/,
  );
});
