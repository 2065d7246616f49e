import { fileURLToPath } from "node:url";
import ts from "typescript";
import { describe, expect, it } from "vitest";
import { defineTopology } from "../../../topology/index.ts";

describe("a bad value is reported with its path", () => {
  const topic = { type: "topic" };
  it.each<[object, string]>([
    [{ queues: { a: { retry: ["1s", "soon"] } } }, 'queues.a.retry[1]: Expected a duration such as "500ms"'],
    [{ queues: { a: { retry: ["0s"] } } }, "queues.a.retry[0]: Expected a duration"],
    [{ queues: { a: { retry: ["4000d"] } } }, "queues.a.retry[0]: Must be at most ten years"],
    [{ queues: { a: { dedup: true } } }, 'queues.a: Unrecognized key: "dedup"'],
    [{ queues: { a: { type: "quorum", dedupe: true } } }, "queues.a.dedupe: Only a classic queue deduplicates"],
    [{ queues: { a: { dedupe: { window: "1m", maxKeys: 5 } } } }, 'queues.a.dedupe: A window needs `type: "quorum"`'],
    [{ queues: { a: { type: "quorum", dedupe: { window: "1m" } } } }, "queues.a.dedupe.maxKeys: "],
    [{ queues: { a: { type: "quorum", dedupe: { window: 5, maxKeys: 5 } } } }, "a.dedupe.window: Expected a duration"],
    [{ queues: { a: { type: "quorum", dedupe: { window: "1m", maxKeys: 0 } } } }, "queues.a.dedupe.maxKeys: "],
    [{ queues: { a: { dedupe: "yes" } } }, "queues.a.dedupe: Must be true, false or { window, maxKeys }"],
    [{ queues: { a: { type: "quorum", plain: true, dedupe: { window: "1m", maxKeys: 5 } } } }, "a.dedupe: Needs the"],
    [{ queues: { a: { type: "stream", plain: true, ordered: true } } }, "queues.a.ordered: A stream has no single"],
    [{ queues: { a: { bind: { nowhere: "" } } } }, 'queues.a.bind.nowhere: "nowhere" is not among the declared'],
    [{ queues: { "a/b": {} } }, 'queues["a/b"]: Must not contain "/"'],
    [{ queues: { ["é".repeat(128)]: {} } }, "Must be at most 255 bytes long"],
    [{ queues: { ["q".repeat(250)]: {} } }, "which is over 255 bytes"],
    [{ queues: { a: {}, "a.parked": {} } }, 'queue "a.parked" is both declared and one that oncemq adds'],
    [{ exchanges: { "amq.mine": topic } }, 'Must not start with "amq."'],
    [{ exchanges: { a: { ...topic, dedupe: { window: "1m", maxKeys: 0 } } } }, "exchanges.a.dedupe.maxKeys: Too small"],
    [{ apps: { billing: { consumes: ["missing"] } } }, 'apps.billing.consumes[0]: "missing" is not among'],
    [{ apps: { "Robert'; --": {} } }, "Must be 1 to 32 of a-z"],
    [{ apps: { mysql: {} } }, "apps.mysql: Is reserved"],
    [{ vhost: "a@b" }, "vhost: Must not contain"],
  ])("%j", (input, message) => {
    expect(() => defineTopology({ vhost: "shop", ...input })).toThrow(message);
  });

  it("lists every bad value at once", () => {
    const input = { vhost: "", queues: { a: { maxLength: -1 } } };
    expect(() => defineTopology(input)).toThrow(/vhost: .*\n +queues\.a\.maxLength: /);
  });
});

it("makes a wrong name a compile error", () => {
  const file = fileURLToPath(new URL("names.mts", import.meta.url));
  const declared = 'vhost: "shop", exchanges: { orders: { type: "topic" } }';
  const source = [
    'import { defineTopology as define } from "../../../topology/index.ts";',
    `define({ ${declared}, queues: { a: { bind: { orders: "" } } }, apps: { b: { consumes: ["a"] } } });`,
    `define({ ${declared}, queues: { a: { bind: { order: "" } } } });`,
    `define({ ${declared}, queues: { a: {} }, apps: { b: { consumes: ["c"] } } });`,
    `define({ ${declared}, apps: { b: { publishes: ["order"] } } });`,
    `define({ ${declared}, queues: { a: { retry: ["1 minute"] } } });`,
  ].join("\n");
  const options = { module: ts.ModuleKind.NodeNext, strict: true, noEmit: true, allowImportingTsExtensions: true };
  const host = ts.createCompilerHost(options);
  host.readFile = (name) => (name === file ? source : ts.sys.readFile(name));
  const program = ts.createProgram([file], { ...options, types: [] }, host);
  const errors = program.getSemanticDiagnostics(program.getSourceFile(file));
  expect(errors.map((error) => error.file!.getLineAndCharacterOfPosition(error.start!).line)).toEqual([2, 3, 4, 5]);
});
