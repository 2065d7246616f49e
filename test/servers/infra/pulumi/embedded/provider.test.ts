// One suite for the embedded rabbitmq provider and for the official one, so that ours is no more lenient.
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { api, type Management } from "../../../../../infra/clients/management.ts";
import { gateArguments } from "../../../../../topology/gates.ts";
import { project, type Project, stockPulumi } from "../../../../support/project.ts";
import { sharedBroker, uniqueName } from "../../../../support/servers.ts";

/** Declares what resources.json lists. "$name" stands for the name output of an earlier resource. */
const PROGRAM = `
import { readFileSync } from "node:fs";
import * as rabbitmq from "@pulumi/rabbitmq";

const { connection, resources } = JSON.parse(readFileSync("resources.json", "utf8"));
const provider = new rabbitmq.Provider("broker", connection);
const names = {};
for (const [name, { kind, ...inputs }] of Object.entries(resources)) {
  const resolved = Object.entries(inputs).map(([key, value]) => [key, names[value] ?? value]);
  names["$" + name] = new rabbitmq[kind](name, Object.fromEntries(resolved), { provider }).name;
}
`;

describe.for(["embedded", "official"])("the %s provider", (which) => {
  describe.skipIf(which === "official" && !stockPulumi)(
    which === "official" ? "(needs ONCEMQ_STOCK_PULUMI)" : "",
    () => {
      const [name, user] = [uniqueName("a/b ü"), uniqueName("user")];
      const vhost = "$vhost";
      const durable = (settings: object) => ({ durable: true, ...settings });
      const queue = (limit: number) => ({
        kind: "Queue",
        vhost,
        name: "typed",
        settings: durable({ argumentsJson: JSON.stringify({ "x-queue-type": "classic", "x-max-length": limit }) }),
      });
      const withArguments = (name: string, args: object) => ({
        kind: "Queue",
        vhost,
        name,
        settings: durable({ argumentsJson: JSON.stringify(args) }),
      });
      const gate = (windowMs: number) =>
        withArguments(`target.gate.${windowMs}`, gateArguments("target", windowMs, 1_000_000));
      const exchange = (type: string) => ({ kind: "Exchange", vhost, name: "orders", settings: durable({ type }) });
      const policy = (limit: string) => ({
        kind: "Policy",
        vhost,
        name: "limit",
        policy: { pattern: "^none$", priority: 0, applyTo: "queues", definition: { "max-length": limit } },
      });
      const binding = { kind: "Binding", vhost, source: "$exchange", destination: "$queue", destinationType: "queue" };
      const permissions = (read: string) => ({
        kind: "Permissions",
        vhost,
        user: "$user",
        permissions: { configure: "^$", write: "^$", read },
      });
      const resources: Record<string, object> = {
        vhost: { kind: "VHost", name },
        exchange: exchange("topic"),
        queue: queue(10),
        strings: {
          kind: "Queue",
          vhost,
          name: "strings",
          settings: durable({ arguments: { "x-queue-type": "classic", "x-note": true } }),
        },
        binding: { ...binding, routingKey: "order.#/ü %" },
        target: withArguments("target", { "x-queue-type": "quorum" }),
        gate: gate(2_592_000_000),
        policy: policy("5"),
        user: { kind: "User", name: user, password: "first" },
        permissions: permissions("^a$"),
      };

      let stack: Project;
      let management: Management;
      let connection: object;

      /** Runs the command, and gives each step other than "same" as "OPERATION NAME". */
      async function pulumi(command: string, extra: Record<string, object> = {}) {
        stack.write("resources.json", JSON.stringify({ connection, resources: { ...resources, ...extra } }));
        const args = [command, "--color=never", ...(command === "preview" ? [] : ["--yes", "--skip-preview"])];
        const { exitCode, all } = await (which === "official" ? stack.stock(args) : stack.oncemq(["pulumi", ...args]));
        const done = /^ [-+~ ]{2} rabbitmq:index:\w+ (\w+) (created|updated|replaced|deleted) \(/gm;
        const steps = [...new Set([...all.matchAll(done)].map(([, name, step]) => `${step} ${name}`))].sort();
        return { exitCode, all, steps };
      }
      const live = (collection: string, object: string) => management.find<any>(api`${collection}/${name}/${object}`);
      const bindings = () => management.get<any[]>(api`bindings/${name}/e/orders/q/typed`);

      beforeAll(async () => {
        const broker = await sharedBroker();
        const { user: username, password } = broker.spec.administrator;
        ({ management } = broker);
        connection = { endpoint: management.endpoint, username, password };
        stack = project({ settings: {} });
        stack.write("program.ts", PROGRAM);
        await stack.ok("pulumi", "config");
      });
      afterAll(() => stack.remove());

      it("creates each kind; `argumentsJson` keeps types, and `arguments` sends strings", async () => {
        const { steps, all } = await pulumi("up");
        expect(steps, all).toEqual(
          Object.keys(resources)
            .map((each) => `created ${each}`)
            .sort(),
        );
        expect((await live("queues", "typed")).arguments["x-max-length"]).toBe(10);
        expect((await live("queues", "strings")).arguments["x-note"]).toBe("true");
        expect((await live("queues", "target.gate.2592000000")).arguments).toEqual(
          gateArguments("target", 2_592_000_000, 1_000_000),
        );
        expect((await live("policies", "limit")).definition).toEqual({ "max-length": 5 });
        expect(await bindings()).toMatchObject([{ routing_key: "order.#/ü %" }]);
      });

      it("replaces a changed queue, messages and all, with its binding, and updates the rest in place", async () => {
        const message = { properties: {}, routing_key: "typed", payload: "a", payload_encoding: "string" };
        await management.send("POST", api`exchanges/${name}/amq.default/publish`, message);
        Object.assign(resources, {
          queue: queue(20),
          gate: gate(60_000),
          policy: policy("6"),
          user: { ...resources.user, password: "second" },
          permissions: permissions("^b$"),
        });
        const { steps, all } = await pulumi("up");
        expect(
          steps.filter((step) => !/^(created|deleted)/.test(step)),
          all,
        ).toEqual([
          "replaced binding",
          "replaced gate",
          "replaced queue",
          "updated permissions",
          "updated policy",
          "updated user",
        ]);
        const get = { count: 1, ackmode: "ack_requeue_true", encoding: "auto" };
        expect((await management.send("POST", api`queues/${name}/typed/get`, get)).text).toBe("[]");
        expect(await bindings()).toHaveLength(1);
        expect(await live("queues", "target.gate.2592000000")).toBeUndefined();
        expect(await live("queues", "target.gate.60000")).toMatchObject({ type: "oncemq-gate", state: "running" });
        expect((await live("permissions", user)).read).toBe("^b$");
      });

      it("notices at a refresh what was deleted by hand, and nothing else, and then restores it", async () => {
        await management.delete(api`queues/${name}/typed`);
        const refresh = await pulumi("refresh");
        expect(refresh.steps, refresh.all).toEqual(["deleted binding", "deleted queue"]);
        expect((await pulumi("up")).steps).toEqual(["created binding", "created queue"]);
      });

      it("refuses inputs that conflict, are malformed or are unknown", async () => {
        const spoilt = (settings: object) => ({ kind: "Queue", vhost, name: "spoilt", settings });
        const both = spoilt({ arguments: { a: "b" }, argumentsJson: "{}" });
        expect(await pulumi("preview", { both })).toMatchObject({ all: expect.stringMatching(/conflicts with/i) });
        const broken = spoilt({ argumentsJson: "{" });
        expect(await pulumi("preview", { broken })).toMatchObject({ all: expect.stringMatching(/invalid JSON/) });
      });

      it("fails at an exchange's changed settings, and at a number sent as a string", async () => {
        const text = { kind: "Queue", vhost, name: "text", settings: durable({ arguments: { "x-max-length": 1 } }) };
        const changed = await pulumi("up", { exchange: exchange("direct") });
        expect(changed.all).toMatch(/doesn't support update/);
        expect((await live("exchanges", "orders")).type).toBe("topic");
        const refused = await pulumi("up", { text });
        expect(refused.all).toMatch(/text \*\*creating failed/);
        expect(await live("queues", "text")).toBeUndefined();
      });

      it("deletes everything", async () => {
        expect((await pulumi("destroy")).exitCode).toBe(0);
        expect(await management.find(api`vhosts/${name}`)).toBeUndefined();
        expect(await management.find(api`users/${user}`)).toBeUndefined();
      });
    },
  );
});
