// oncemq as a stranger gets it: packed, and installed outside the checkout in a path with a space.
import { existsSync, mkdirSync, mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { execa } from "execa";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { packagePath } from "../../infra/base/package.ts";
import { removeWithServers } from "../support/servers.ts";
import { followTutorial } from "./tutorial.ts";

const root = mkdtempSync(join(tmpdir(), "oncemq package "));
const checkout = execa({ cwd: packagePath(), preferLocal: true, all: true });
let tarball: string;

/** A new folder, and a way to run commands in it without what `npm run` has put into the environment. */
function folder(name: string, files: Record<string, string | object> = {}) {
  const cwd = join(root, name);
  mkdirSync(cwd);
  const write = (file: string, content: string | object) =>
    writeFileSync(join(cwd, file), typeof content === "string" ? content : JSON.stringify(content));
  for (const [file, content] of Object.entries(files)) write(file, content);
  const own = Object.entries(process.env).filter(([key]) => !/^(npm_(?!config_(registry|cache))|NODE_PATH)/.test(key));
  const PATH = process.env.PATH!.split(":").filter((dir) => !dir.includes("node_modules"));
  const env = { ...Object.fromEntries(own), PATH: PATH.join(":"), npm_config_prefer_offline: "true" };
  return { cwd, env, write, run: execa({ cwd, env, extendEnv: false, all: true }) };
}

async function pack(path: string) {
  const { stdout } = await checkout`npm pack --silent --pack-destination ${root} ${path}`;
  return join(root, stdout.split("\n").at(-1)!);
}

beforeAll(async () => {
  tarball = await pack(".");
});
afterAll(() => removeWithServers(root));

it("passes publint and arethetypeswrong", async () => {
  await checkout`publint run --strict ${tarball}`;
  // CommonJS loads the same ES modules with require(), as every supported Node.js can. A test below does so.
  const flags = ["--ignore-rules", "cjs-resolves-to-esm", "--exclude-entrypoints", "load"];
  expect((await checkout`attw ${tarball} ${flags}`).stdout).toContain("No problems found");
});

it("follows the tutorial from an empty folder to payments that are charged once", async () => {
  const project = folder("a new project");
  const transcript = await followTutorial(project, tarball);
  expect(transcript).toMatch(/ok +Dedup queue +12 publishes of 3 keys through 3 nodes stored 3/);
  expect(transcript).toMatch(/balance in MySQL +7810/);
  expect(transcript).toContain('[{"payment_id":"payment-1","amount":100},{"payment_id":"payment-2","amount":250}]');

  const { run } = project;
  expect((await run`npx --no -- oncemq check topology.ts`).exitCode).toBe(0);
  expect((await run`npx --no -- oncemq render --stack staging`).stdout).toContain("kind: StatefulSet");
});

describe("in a CommonJS project that installed it from git", () => {
  let project: ReturnType<typeof folder>;

  beforeAll(async () => {
    // The work tree as it is, committed or not.
    const { cwd: repository, run: git } = folder("repository");
    await git`git init --quiet`;
    await git`git --work-tree ${packagePath()} add --all`;
    await git`git -c user.name=test -c user.email=test@localhost commit --quiet --message test`;
    project = folder("an old project", { "package.json": { name: "old" }, ".gitignore": "mine\n" });
    await project.run`npm install ${`git+file://${repository}`} typescript@5 @types/node@20`;
  });

  it("init overwrites nothing, and its program previews", async () => {
    const { cwd, run } = project;
    expect((await run`npx --no -- oncemq init`).stdout).toMatch(/kept +\.gitignore/);
    expect(readFileSync(join(cwd, ".gitignore"), "utf8")).toBe("mine\n");
    expect((await run`npx --no -- oncemq init`).stdout).not.toContain("created");
    expect((await run`npx --no -- oncemq pulumi preview`).all).toContain(
      "rabbitmq:index:Queue topology/shop/payments create",
    );
  });

  it.for(["commonjs/node", "nodenext/nodenext"])(
    "a default Pulumi program uses every entry point (%s)",
    async (mode) => {
      const [module, moduleResolution] = mode.split("/");
      const { write, run } = project;
      write("Pulumi.yaml", "name: old\nruntime: nodejs\n");
      write("tsconfig.json", {
        compilerOptions: { strict: true, target: "es2020", module, moduleResolution, skipLibCheck: true },
        files: ["index.ts"],
      });
      write(
        "index.ts",
        `import * as pulumi from "@pulumi/pulumi";
      import { fingerprint } from "oncemq/consumer-kit";
      import { BrokerTopology } from "oncemq/infra";
      import { RedisGroup } from "oncemq/kubernetes";
      import { check, topologyInput } from "oncemq/policies";
      import { defineTopology } from "oncemq/topology";

      const topology = defineTopology({ vhost: "old", queues: { jobs: {} } });
      // @ts-expect-error The types are there.
      void (() => defineTopology({ vhost: "old", apps: { worker: { consumes: ["job"] } } }));
      const ready = pulumi.output(pulumi.runtime.isDryRun() ? pulumi.unknown : true);
      new BrokerTopology("mine", { topology, connection: { endpoint: "http://127.0.0.1", username: "a", password: "b", ready } });
      export const seen = [typeof fingerprint, typeof RedisGroup, Array.isArray(check(topologyInput(topology)))].join();`,
      );
      await run`npx --no -- tsc --noEmit`;
      const { all } = await run`npx --no -- oncemq pulumi preview`;
      expect(all).toContain("rabbitmq:index:Queue mine/old/jobs create");
      expect(all).toContain("function,function,true");
    },
  );
});

it("installs the kit alone, with its types and without Pulumi or a store's client", async () => {
  const kit = await pack("./consumer-kit");
  await checkout`publint run --strict ${kit}`;
  await checkout`attw ${kit} --ignore-rules cjs-resolves-to-esm`;
  const { cwd, run } = folder("a service", { "package.json": {} });
  await run`npm install ${kit}`;
  expect(["@pulumi", "ioredis", "mysql2"].filter((name) => existsSync(join(cwd, "node_modules", name)))).toEqual([]);
  const script =
    'import("oncemq-kit").then(({ connect }) => console.log(typeof connect, typeof require("oncemq-kit").inbox))';
  expect((await run`node --eval ${script}`).stdout).toBe("function function");
});
