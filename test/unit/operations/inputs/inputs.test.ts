import { createHash } from "node:crypto";
import { once } from "node:events";
import { truncateSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { Readable } from "node:stream";
import { describe, expect, onTestFinished, test } from "vitest";
import { type CheckOptions, checkSource } from "../../../../operations/commands/check.ts";
import { folder, HOSTILE, SHOP, shopText } from "../../policies/files.ts";

const { write } = folder();
const report = async (location: string, options: Partial<CheckOptions> = {}) =>
  JSON.parse((await checkSource(location, { format: "json", ...options })).report);
const found = async (document: object, options: Partial<CheckOptions> = {}) =>
  (await report(write("own.json", JSON.stringify(document)), options)).findings.map(
    ({ severity, rule, vhost, name }: Record<string, string>) => [severity, rule, vhost, name].join(" "),
  );
const edited = (edit: (document: any) => unknown) => {
  const document = JSON.parse(shopText);
  edit(document);
  return JSON.stringify(document);
};
const OUTDATED = "warning broker-version  RabbitMQ";
const unreadable = (message: RegExp) => ({ exitCode: 2, message: expect.stringMatching(message) });

test.for<[string, string | Buffer]>([
  ["a byte-order mark and CRLF", `\uFEFF${shopText.replaceAll("\n", "\r\n")}`],
  ["UTF-16, as PowerShell redirects it", Buffer.from(`\uFEFF${shopText}`, "utf16le")],
  ["names as escapes", shopText.replace(/[^\n -~]/g, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`)],
  ["extra keys", edited((file) => [file, ...file.queues, ...file.bindings].map((each) => (each.note = "\uFFFD")))],
  ["sections left out", edited((file) => [delete file.permissions, delete file.parameters])],
  ["defaults left out", shopText.replace(/"(durable": true|auto_delete": false),|,\s+"arguments": \{\}/g, "")],
  ["empty arguments as lists", shopText.replaceAll('"arguments": {}', '"arguments": []')],
])("a file with %s gives the result of the clean one", async ([, content]) => {
  expect(content).not.toBe(shopText);
  expect(await report(write("saved.json", content))).toEqual(await report(SHOP));
});

test.for<[string, string | Buffer, RegExp]>([
  ["a missing comma", '{\n"queues": []\n"users": []}', /bad.json:3:1: This is not valid JSON: comma expected/],
  ["a cut-off file", '{\r\n"users": [{"password": "hunter2', /bad.json:2:24: .* unexpected end of string\.$/],
  ["an empty file", "\n", /bad.json: It is empty/],
  ["YAML under a JSON name", "queues:\n  - name: a\n", /bad.json:1:1: This is not valid JSON/],
  ["another kind of JSON", '{"name": "shop"}', /bad.json:1: This is not a RabbitMQ definitions file/],
  ["a list of queues", '[{"name": "a"}]', /This is not a RabbitMQ definitions file/],
  ["a queue without a name", '{"queues": [\n{"name": "a"},\n{}]}', /bad.json:3: queues\[1\]\.name is not as/],
  ["Latin-1", Buffer.from('{\n"queues": [{"name": "zurück"}]}', "latin1"), /Line 2 is not UTF-8/],
])("%s is refused with its place and cause", async ([, content, message]) => {
  await expect(report(write("bad.json", content))).rejects.toMatchObject(unreadable(message));
});

describe("input over the size limit is refused", () => {
  test("in a file", async () => {
    const path = write("large.json", "");
    truncateSync(path, 200_000_001);
    await expect(report(path)).rejects.toMatchObject(unreadable(/over the limit of 200 MB/));
  });

  test("in an answer that never ends", async () => {
    const chunk = Buffer.alloc(1 << 20, " ");
    const server = createServer((_, response) => {
      new Readable({
        read() {
          this.push(chunk);
        },
      }).pipe(response);
    }).listen(0, "127.0.0.1");
    onTestFinished(() => void server.close());
    await once(server, "listening");
    const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
    await expect(report(url)).rejects.toMatchObject(unreadable(/over the limit of 200 MB/));
  });
});

describe("an export", () => {
  const replies = { name: "replies", durable: false, arguments: [] };

  test("of one vhost is placed in the one that it names, or that --vhost names", async () => {
    expect(await found({ rabbit_version: "3.6.16", queues: [replies] })).toEqual([
      OUTDATED,
      "warning transient-object / replies",
    ]);
    expect(await found({ queues: [replies] }, { vhost: "shop" })).toEqual(["warning transient-object shop replies"]);
    const queues = [{ name: "q", arguments: { "x-message-deduplication": true, "x-delivery-limit": -1 } }];
    const metadata = { default_queue_type: "quorum" };
    expect(await found({ original_vhost_name: "shop", metadata, queues })).toEqual(["error dedup-queue-type shop q"]);
  });

  test("of a whole broker is narrowed by --vhost", async () => {
    expect((await report(SHOP, { vhost: "倉庫" })).counts).toEqual({
      queues: 1,
      exchanges: 0,
      bindings: 1,
      policies: 0,
    });
    await expect(report(SHOP, { vhost: "shpo" })).rejects.toMatchObject(unreadable(/no vhost "shpo". It has "shop"/));
  });

  test("is judged for its own version, unless another is given", async () => {
    const file = { rabbit_version: "3.8.9", policies: [{ name: "ha", pattern: "", definition: { "ha-mode": "all" } }] };
    expect(await found(file)).toEqual([OUTDATED, "warning removed-feature / ha"]);
    expect(await found(file, { brokerVersion: "4.2" })).toEqual(["error removed-feature / ha", OUTDATED]);
  });

  test("has its operator policies applied", async () => {
    const value = { pattern: "^q", "apply-to": "queues", priority: 0, definition: [["max-length", 9]] };
    const parameters = [{ component: "operator_policy", name: "cap", value }];
    expect(await found({ rabbit_version: "3.8.9", queues: [{ name: "q" }], parameters })).toEqual([
      OUTDATED,
      "warning overflow-drops / q",
    ]);
  });

  test("gives away a well-known password by its hash", async () => {
    const salt = Buffer.from("salt");
    const user = (name: string, password: string) => ({
      name,
      tags: [],
      password_hash: Buffer.concat([salt, createHash("sha256").update(salt).update(password).digest()]).toString(
        "base64",
      ),
    });
    expect(await found({ users: [user("a", "admin"), user("b", "c1f0a9d2e47b")] })).toEqual([
      "warning default-credentials  RabbitMQ user a",
    ]);
  });
});

test.for([
  ["rules.json", '\uFEFF{"severity": {"dedup-queue-type": "warning"}}'],
  ["rules.yaml", "severity:\r\n  dedup-queue-type: warning\r\n"],
  ["Pulumi.staging.yaml", "config:\n  oncemq:rules:\n    severity:\n      dedup-queue-type: warning\n"],
] as const)("rule settings are read from %s", async ([name, text]) => {
  expect((await checkSource(SHOP, { format: "text" })).failed).toBe(true);
  expect((await checkSource(SHOP, { format: "text", rules: write(name, text) })).failed).toBe(false);
});

test("of two objects of one name, the one that the broker keeps is checked", async () => {
  const queues = [{ name: "q" }, { name: "q", durable: false }, { name: "same" }, { name: "same" }];
  const policies = [{ "max-length": 1 }, { "queue-version": 2 }].map((definition) => ({
    name: "p",
    pattern: "",
    definition,
  }));
  expect(await found({ queues, policies })).toEqual(["warning import-differs / q", "warning import-differs / p"]);
});

describe("two bindings between the same ends", () => {
  const bindings = ["a", "b"].map((key) => ({
    source: "x",
    destination: "amq.topic",
    destination_type: "exchange",
    routing_key: key,
  }));
  const path = write("bindings.json", JSON.stringify({ bindings }, null, 1));

  test("are told apart by their routing keys and their lines", async () => {
    expect((await report(path)).findings).toMatchObject(
      ["a", "b"].map((routingKey) => ({
        name: "x -> amq.topic",
        routingKey,
        message: expect.stringContaining(`routing key "${routingKey}"`),
      })),
    );
    const [{ results }] = (await report(path, { format: "sarif" })).runs;
    expect(results.map(({ locations }: any) => locations[0].physicalLocation.region.startLine)).toEqual([3, 9]);
  });

  test.for([
    [undefined, []],
    ["a", ["b"]],
  ] as const)("with a waiver for the key %s leave %j", async ([routingKey, left]) => {
    const waivers = [{ rule: "binding-target-exists", name: "x -> amq.topic", routingKey, reason: "Elsewhere." }];
    const { findings } = await report(path, { rules: write("waivers.json", JSON.stringify({ waivers })) });
    expect(findings.map((finding: any) => finding.routingKey)).toEqual(left);
  });
});

describe("SARIF", () => {
  test("places each finding on the line that opens its object", async () => {
    const [{ tool, results }] = (await report(SHOP, { format: "sarif" })).runs;
    const { ruleId, ruleIndex, level, locations } = results[0];
    expect([ruleId, tool.driver.rules[ruleIndex].id, level]).toEqual(["dedup-queue-type", "dedup-queue-type", "error"]);
    const { artifactLocation, region } = locations[0].physicalLocation;
    expect(artifactLocation.uri).toBe("test/fixtures/definitions/shop.json");
    expect(
      shopText
        .split("\n")
        .slice(region.startLine - 1)
        .join(""),
    ).toMatch(/^ *\{\s*"name": "payments"/);
  });

  test("keeps names as text, with no link or placeholder", async () => {
    const path = write("a #1.json", JSON.stringify({ queues: HOSTILE.map((name) => ({ name, durable: false })) }));
    const [{ results }] = (await report(path, { format: "sarif" })).runs;
    expect(results.map(({ locations }: any) => locations[0].logicalLocations[0].name)).toEqual(HOSTILE);
    expect(results[4].message.text).toContain("\\[link\\](other.md) {{0}}");
    expect(results[0].locations[0].physicalLocation.artifactLocation.uri).toMatch(/\/a%20%231\.json$/);
  });
});

test("text keeps each finding on one line, with no terminal codes", async () => {
  const path = write("codes.json", JSON.stringify({ queues: [{ name: "a\n\x1b[2J\x9b\u2028b", durable: false }] }));
  const lines = (await checkSource(path, { format: "text" })).report.split("\n");
  expect(lines).toHaveLength(2);
  expect(lines[0]).toMatch(/^[ -~]+$/);
});
