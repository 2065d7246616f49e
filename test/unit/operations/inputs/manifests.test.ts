import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { stringify } from "yaml";
import { packagePath } from "../../../../infra/base/package.ts";
import { type CheckOptions, checkSource } from "../../../../operations/commands/check.ts";
import { importSource } from "../../../../operations/commands/import.ts";
import { readSource } from "../../../../operations/inputs/read-source.ts";
import { folder, SHOP, shopText } from "../../policies/files.ts";

const { write } = folder();
const OPERATOR = packagePath("test/fixtures/definitions/operator.yaml");
const report = async (path: string, options: Partial<CheckOptions> = {}) =>
  JSON.parse((await checkSource(path, { format: "json", ...options })).report);
const placed = async (path: string): Promise<string[]> =>
  (await report(path, { format: "sarif" })).runs[0].results.map(
    ({ ruleId, locations }: any) => `${ruleId} ${locations[0].physicalLocation.region.startLine}`,
  );
const resource = (kind: string, spec: object) => ({ apiVersion: "rabbitmq.com/v1beta1", kind, spec });
const manifests = (...documents: object[]) =>
  write("own.yaml", documents.map((each) => stringify(each, { lineWidth: 0 })).join("---\n"));
const configMap = (text: string) => ({ apiVersion: "v1", kind: "ConfigMap", data: { "definitions.json": text } });

describe("the Topology Operator's resources", () => {
  test("are found among other documents, each on its line", async () => {
    expect(await placed(OPERATOR)).toEqual(["dedup-queue-type 21", "binding-target-exists 34", "transient-object 14"]);
  });

  test("get the operator's defaults", async () => {
    const path = manifests(
      resource("Exchange", { name: "x" }),
      resource("Queue", { name: "q", type: "quorum", arguments: { "x-queue-type": "classic" } }),
      resource("Binding", { source: "amq.topic", destination: "x" }),
      resource("Policy", { name: "p", pattern: "^q", definition: { expires: 1 } }),
      resource("OperatorPolicy", { name: "o", pattern: "^q", definition: { expires: 1 } }),
    );
    const { objects, operatorPolicies } = (await readSource(path, {})).input;
    expect(objects).toMatchObject({
      exchanges: [{ vhost: "/", type: "direct", durable: false, auto_delete: false }],
      queues: [{ vhost: "/", durable: true, auto_delete: false, arguments: { "x-queue-type": "quorum" } }],
      bindings: [{ vhost: "/", destination_type: "exchange", routing_key: "" }],
      policies: [{ "apply-to": "all", priority: 0 }],
    });
    expect(operatorPolicies).toMatchObject([{ "apply-to": "queues", priority: 0 }]);
  });

  test("include super streams", async () => {
    const { objects } = (await readSource(manifests(resource("SuperStream", { name: "s" })), {})).input;
    expect(objects.bindings.map(({ destination }) => destination)).toEqual(["s-0", "s-1", "s-2"]);
  });

  test("get a warning for a misspelt field, and for a default that depends on the operator's version", async () => {
    const { findings } = await report(manifests(resource("Queue", { name: "q", auto_delete: true })));
    expect(findings.map(({ message }: any) => message)).toEqual([
      expect.stringContaining('Did you mean "autoDelete"?'),
      expect.stringContaining("before its version 1.20"),
    ]);
  });

  test("are read from the list that kubectl prints, also as JSON", async () => {
    const list = { apiVersion: "v1", kind: "List", items: [resource("Exchange", { name: "x" })] };
    expect(await placed(write("list.json", JSON.stringify(list, null, 2)))).toEqual(["transient-object 5"]);
  });

  test("take yes for true, and merge keys, as Kubernetes does", async () => {
    const text =
      "base: &base { durable: yes }\napiVersion: rabbitmq.com/v1beta1\nkind: Exchange\nspec:\n  <<: *base\n  name: x\n";
    expect(await report(write("words.yml", text))).toMatchObject({ counts: { exchanges: 1 }, findings: [] });
  });

  test("of two clusters are not mixed", async () => {
    const on = (name: string) => resource("Queue", { name, durable: true, rabbitmqClusterReference: { name } });
    const path = manifests(on("a"), on("b"));
    await expect(report(path)).rejects.toThrow('are for "a", "b". Choose one with --cluster');
    expect((await readSource(path, { cluster: "b" })).input.objects.queues).toMatchObject([{ name: "b" }]);
  });

  test("become a topology", async () => {
    const { source, omissions } = await importSource(OPERATOR, {});
    expect(source).toContain('orders: { type: "direct", plain: true, durable: false }');
    expect(omissions).toContainEqual(expect.stringContaining('User resource "billing"'));
  });
});

const shop = JSON.parse(shopText);
const base64 = Buffer.from(shopText).toString("base64");
const other = { kind: "ConfigMap", data: { "app.json": '{ "queues": ["a"] }', "b.json": '{ /* c */ "users": [] }' } };

test.for<[string, object[]]>([
  ["YAML", [shop]],
  ["a ConfigMap, among others", [other, configMap(shopText)]],
  ["a Secret", [{ kind: "Secret", data: { load: base64 } }]],
  ["Helm values, as text", [{ users: ["a"], extraSecrets: { load: { "load_definition.json": shopText } } }]],
  ["Helm values, as YAML", [{ replicas: 3, rabbitmq: { definitions: shop } }]],
])("definitions in %s give the result of the file itself", async ([, documents]) => {
  const path = manifests(...documents);
  expect(await report(path)).toEqual(await report(SHOP));
  expect(await importSource(path, {})).toEqual(await importSource(SHOP, {}));
});

test("findings in a ConfigMap have the lines of the outer file", async () => {
  const shifted = (await placed(SHOP)).map((each) => each.replace(/\d+$/, (line) => String(Number(line) + 4)));
  expect(await placed(manifests(configMap(shopText)))).toEqual(shifted);
});

test("the operator's resources see the objects of a ConfigMap in the same file", async () => {
  const binding = resource("Binding", {
    vhost: "shop",
    source: "orders",
    destination: "payments",
    destinationType: "queue",
  });
  expect((await report(manifests(configMap(shopText), binding))).findings).toEqual((await report(SHOP)).findings);
});

const queue = "apiVersion: rabbitmq.com/v1beta1\nkind: Queue\nspec:\n  name: q\n";
test.for<[string, string, RegExp]>([
  ["main.tf", 'resource "rabbitmq_queue" "q" {\n}\n', /Terraform file.*rabbitmqctl export_definitions/],
  ["state", '{ "version": 4, "terraform_version": "1.9.0" }', /Terraform file/],
  ["rascal.json", '{ "vhosts": { "/": { "queues": ["q"] } } }', /Rascal configuration.*rabbitmqctl export_definitions/],
  ["default.json", '{ "rascal": { "vhosts": { "/": {} } } }', /Rascal configuration/],
  ["rascal.cjs", 'module.exports = { vhosts: { "/": {} } };', /Rascal configuration/],
  ["template.yaml", `${queue}  vhost: {{ .Values.vhost }}\n`, /Helm template\. Render it first/],
  ["quoted.yaml", `${queue}  durable: "true"\n`, /quoted.yaml:5: spec\.durable is not as the operator's Queue/],
  ["tab.yaml", "a:\n\tpassword: hunter2\n", /tab.yaml:2:1: This is not valid YAML: tab as indent\.$/],
  ["cut.yaml", stringify(configMap('{\n"queues": [\n{]\n}\n')), /cut.yaml:7: This is not valid JSON/],
  ["none.yaml", "kind: Service\n---\nloop: &loop [*loop]\n", /not a RabbitMQ definitions file.*Topology Operator/],
])("%s is refused with its cause", async ([name, text, message]) => {
  await expect(report(write(name, text))).rejects.toMatchObject({
    exitCode: 2,
    message: expect.stringMatching(message),
  });
});

test.for(["\r\n", "\r"])("line breaks of %j, a byte-order mark and empty documents change nothing", async (end) => {
  const text = `\uFEFF---\n${readFileSync(OPERATOR, "utf8")}---\n`.replaceAll("\n", end);
  expect(await report(write("saved", text))).toEqual(await report(OPERATOR));
});
