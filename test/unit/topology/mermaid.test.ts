import { expect, test } from "vitest";
import { Broker } from "../../../policies/broker.ts";
import { mermaid } from "../../../topology/mermaid.ts";
import { HOSTILE } from "../policies/files.ts";
import {
  bind,
  deadLetter,
  dedupQueue,
  defaultType,
  exchange,
  gate,
  objects,
  type Part,
  policy,
  queue,
} from "../policies/objects.ts";

function draw(parts: Part[]) {
  const all = objects([defaultType("quorum"), ...parts]);
  return mermaid(all, new Broker({ objects: all }));
}

test("draws objects, bindings, and the routes that arguments and policies add", () => {
  const chart = draw([
    exchange("orders", "topic", { "alternate-exchange": "rest" }),
    exchange("rest", "fanout"),
    dedupQueue("payments", { "x-queue-type": "classic" }),
    queue("wait", { ...deadLetter("", "payments"), "x-single-active-consumer": true }),
    bind("orders", "payments", "order.paid"),
    policy("^pay", { "dead-letter-exchange": "rest" }),
  ]);
  expect(chart).toBe(`flowchart LR
  subgraph v0["vhost #47;"]
    n0{{"orders<br>topic"}}
    n1{{"rest<br>fanout"}}
    n2["payments<br>dedup"]
    n3["wait<br>quorum<br>ordered"]
  end
  n0 -->|"order.paid"| n2
  n0 -.->|"unroutable"| n1
  n2 -.->|"dead letters"| n1
  n3 -.->|"dead letters"| n2
`);
});

test("draws a gate in front of its target", () => {
  expect(draw([queue("payments"), gate("payments")])).toMatch(
    /n1\["payments.gate<br>gate"]\n.*\n +n1 -->\|"first copies"\| n0/,
  );
});

test.for([...HOSTILE, "a\nend"])("the name %j stays inside its labels, as text", (name) => {
  const chart = draw([exchange(name), queue(name), bind(name, name, name)]);
  const label = /^ +n1\["(.*)<br>quorum"\]$/m.exec(chart)![1]!;
  expect(label).toMatch(/^([\p{L}\p{M}\p{N}._-]|#\d+;)+$/u);
  expect(label.replace(/#(\d+);/g, (_, code) => String.fromCodePoint(Number(code)))).toBe(name);
  expect(chart.replaceAll(label, "a")).toBe(draw([exchange("a"), queue("a"), bind("a", "a", "a")]));
});
