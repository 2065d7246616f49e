import { describe, expect, test } from "vitest";
import { check, type Rule, type Settings } from "../../../policies/index.ts";
import { objects, queue } from "./objects.ts";

const transient = (name: string, vhost = "/") => queue(name, {}, { durable: false, vhost });
const input = { objects: objects([transient("a"), transient("b"), transient("b", "other")]) };
const run = (settings: Settings) =>
  check(input, settings).map(({ severity, rule, vhost, name }) => [severity, rule, vhost, name].join(" "));
const waiver = { rule: "transient-object", reason: "Replies only." };

test("a rule's severity can be raised, or the rule switched off", () => {
  expect(run({ severity: { "transient-object": "error" } })[0]).toBe("error transient-object / a");
  expect(run({ severity: { "transient-object": "off" } })).toEqual([]);
});

describe("a waiver", () => {
  test("takes out the findings of one rule on one object", () => {
    const waivers = [
      { ...waiver, name: "a" },
      { ...waiver, name: "b", vhost: "other" },
    ];
    expect(run({ waivers })).toEqual(["warning transient-object / b"]);
  });

  test.for([
    ["another object", { ...waiver, name: "c" }, "matches no finding"],
    ["another rule", { ...waiver, rule: "ttl-drops", name: "a" }, "matches no finding"],
    ["two objects", { ...waiver, name: "b" }, "fits 2 objects"],
  ] as const)("for %s waives nothing, and is reported", ([, unused, cause]) => {
    const findings = check(input, { waivers: [unused] });
    expect(findings).toHaveLength(4);
    expect(findings.at(-1)).toMatchObject({ rule: "unused-waiver", message: expect.stringContaining(cause) });
  });
});

test.for<[object, RegExp]>([
  [{ waivers: [{ ...waiver, name: "a", reason: " " }] }, /waivers\[0\]\.reason: Must say why/],
  [{ waivers: [waiver] }, /waivers\[0\]\.name/],
  [{ severity: { "ttl-drop": "off" } }, /no rule is named "ttl-drop". Did you mean "ttl-drops"\?/],
  [{ severity: { "ttl-drops": "fatal" } }, /severity.*ttl-drops/],
  [{ custom: [{ name: "ttl-drops", severity: "error", description: "Ours." }] }, /two rules are named "ttl-drops"/],
  [{ custom: [{ name: "ours", severity: "fatal", description: "Ours." }] }, /custom\[0\]\.severity/],
])("the settings %j are refused", ([settings, message]) => {
  expect(() => run(settings)).toThrow(message);
});

describe("a team's own rule", () => {
  const off = { "transient-object": "off" } as const;
  const owned: Rule = {
    name: "owned",
    severity: "error",
    description: "Every queue names its owner.",
    queue: ({ arguments: args }) => (args["x-owner"] ? undefined : "has no owner. Add x-owner."),
  };

  test("runs, and takes severities and waivers", () => {
    expect(check(input, { custom: [owned] })[0]?.message).toBe('Queue "a" in vhost "/" has no owner. Add x-owner.');
    const waivers = [{ ...waiver, rule: "owned", name: "a" }];
    expect(run({ custom: [owned], severity: { ...off, owned: "warning" }, waivers })).toEqual([
      "warning owned / b",
      "warning owned other b",
    ]);
  });

  test("that throws is an error, not a pass", () => {
    const broken: Rule = { ...owned, severity: "warning", queue: () => JSON.parse("{") };
    expect(check(input, { custom: [broken], severity: off })[0]).toMatchObject({
      severity: "error",
      message: expect.stringContaining("the rule threw SyntaxError"),
    });
  });
});
