import { readFileSync } from "node:fs";
import { Readable } from "node:stream";
import { execa } from "execa";
import { describe, expect, test } from "vitest";
import { packagePath } from "../../../infra/base/package.ts";
import { defineTopology } from "../../../topology/index.ts";
import { folder, HOSTILE, SHOP, shopText } from "../../unit/policies/files.ts";

const { dir, write } = folder();
const EXAMPLE = packagePath("examples/topology.ts");
const oncemq = (args: string[], input: string | Readable = "") =>
  execa(process.execPath, [packagePath("cli/oncemq.js"), ...args], { cwd: dir, input, reject: false });

describe.concurrent("oncemq", () => {
  test("check exits 0 on a sound topology", async () => {
    expect(await oncemq(["check", EXAMPLE])).toMatchObject({
      exitCode: 0,
      stdout: expect.stringMatching(/^Checked \d+ queues, .*: 0 errors, 0 warnings\.$/),
    });
  });

  test("check compiles a topology for the broker's version, and knows which queues are ordered", async () => {
    const topology = defineTopology({ vhost: "shop", queues: { a: { ordered: true, retry: ["1h"] } } });
    write("ordered.mjs", `export default ${JSON.stringify(topology)}`);
    const { stdout } = await oncemq(["check", "ordered.mjs", "--broker-version", "3.13", "--format", "json"]);
    expect(JSON.parse(stdout).findings).toMatchObject([
      { rule: "retries-outlast-timeout" },
      { rule: "broker-version" },
    ]);
  });

  test("check exits 1 on an error, and prints JSON for standard input", async () => {
    const { exitCode, stdout } = await oncemq(["check", "-", "--format", "json"], shopText);
    const finding = (rule: string, severity: string, kind: string, vhost: string, name: string) => ({
      rule,
      severity,
      kind,
      vhost,
      name,
      message: expect.stringContaining(name),
    });
    expect(JSON.parse(stdout)).toEqual({
      counts: { queues: 3, exchanges: 2, bindings: 3, policies: 1 },
      findings: [
        finding("dedup-queue-type", "error", "queue", "shop", "payments"),
        finding("broker-version", "warning", "stack", "", "RabbitMQ"),
        finding("default-credentials", "warning", "stack", "", "RabbitMQ user ops"),
        finding("overflow-drops", "warning", "queue", "倉庫", "出荷"),
      ],
    });
    expect(exitCode).toBe(1);
  });

  test("check runs a team's rule from a module, and SARIF has the line in the topology", async () => {
    const rules = write(
      "rules.ts",
      `export default { custom: [{ name: "no-audit", severity: "error", description: "Ours.",
        queue: ({ name }: { name: string }) => (name === "audit" ? "is not allowed." : undefined) }] };`,
    );
    const { exitCode, stdout } = await oncemq(["check", EXAMPLE, "--rules", rules, "--format", "sarif"]);
    const [{ ruleId, locations }, ...others] = JSON.parse(stdout).runs[0].results;
    expect([ruleId, others, exitCode]).toEqual(["no-audit", [], 1]);
    const lines = readFileSync(EXAMPLE, "utf8").split("\n");
    expect(lines[locations[0].physicalLocation.region.startLine - 1]).toMatch(/^ +audit: /);
  });

  test.for<[string, string[], RegExp]>([
    ["a missing file", ["check", "none.json"], /none.json: ENOENT/],
    ["a module that is no topology", ["graph", write("other.ts", "export default {};")], /is not a topology/],
    ["a wrong option", ["check", SHOP, "--format", "xml"], /Allowed choices are text, json, sarif/],
    ["an AMQP URL", ["import", "amqp://ops:hunter2@127.0.0.1"], /A management URL starts with http/],
  ])("exits 2 on %s", async ([, args, message]) => {
    const { exitCode, stdout, stderr } = await oncemq(args);
    expect(stderr).toMatch(message);
    expect(stderr).not.toMatch(/^\s+at |hunter2/m);
    expect([exitCode, stdout]).toEqual([2, ""]);
  });

  test("check exits 2 on standard input that never ends", async () => {
    const chunk = Buffer.alloc(1 << 20, " ");
    const { exitCode, stderr } = await oncemq(
      ["check", "-"],
      new Readable({
        read() {
          this.push(chunk);
        },
      }),
    );
    expect([exitCode, stderr]).toEqual([2, expect.stringMatching(/standard input: It is over the limit of 200 MB/)]);
  });

  test("import prints a topology file that check reads back, whatever the names", async () => {
    const definitions = { users: [{ name: HOSTILE[2] }], queues: HOSTILE.map((name) => ({ name, durable: false })) };
    const imported = await oncemq(["import", "-"], JSON.stringify(definitions));
    expect(imported.stderr).toMatch(/^Not expressed in the topology:\n {2}user /);
    const { stdout } = await oncemq(["check", write("imported.ts", imported.stdout), "--format", "json"]);
    expect(JSON.parse(stdout).findings.map(({ name }: { name: string }) => name)).toEqual(HOSTILE);
  });

  test("graph draws a topology with its apps", async () => {
    const { exitCode, stdout } = await oncemq(["graph", EXAMPLE]);
    const [queue, app] = [/(n\d+)\["payments<br>dedup"\]/, /(n\d+)\(\["billing"\]\)/].map(
      (node) => node.exec(stdout)![1],
    );
    expect(stdout).toContain(`${queue} ==> ${app}`);
    expect(exitCode).toBe(0);
  });
});
