import { zipSync } from "fflate";
import { describe, expect, onTestFinished, test } from "vitest";
import { runMocked } from "../commands/infra/targets/kubernetes/mocks.ts";
import { HOST_ADDRESS, serveArchive, sha256 } from "./support/mirror.ts";
import { SMALL, useNamespace } from "./support/namespace.ts";

if (!HOST_ADDRESS)
  console.warn("Skipped the download's tests: they serve a file, so they need the throw-away cluster.");

describe.runIf(HOST_ADDRESS)("the community plugin's init container", () => {
  const namespace = useNamespace("download", { create: true });

  test("refuses a wrong checksum, and once it has the archive needs no download", async () => {
    const archive = zipSync({ "plugin.ez": Buffer.from("the plugin") });
    const mirror = await serveArchive(zipSync({ "plugin.ez": Buffer.from("something else") }));
    onTestFinished(mirror.close);

    const settings = { ...SMALL.rabbitmq, nodes: 1, community: { mirror: mirror.url, sha256: sha256(archive) } };
    const administrator = { user: "admin", password: "a password" };
    const args = { placement: namespace.placement, settings, administrator, cookie: "COOKIE" };
    const { resources } = await runMocked({ component: { type: "RabbitmqCluster", name: "broker", args } });
    const items = resources.filter(({ type }) => type.startsWith("kubernetes:")).map(({ inputs }) => inputs);
    // No broker could boot on this archive, so its container only looks at it. stock.test.ts has the real plugin.
    const pod = items.find(({ kind }) => kind === "StatefulSet").spec.template.spec;
    pod.terminationGracePeriodSeconds = 1;
    pod.containers[0].command = ["sh", "-c", "cat /opt/oncemq/plugins/plugin.ez; echo; exec sleep infinity"];
    await namespace.kubectl("apply --filename -", JSON.stringify({ apiVersion: "v1", kind: "List", items }));

    const logOf = (container: string) => () =>
      namespace.kubectl(`logs broker-0 --container ${container}`).catch(String);
    await expect.poll(logOf("plugin")).toContain(`has the SHA-256 ${sha256(mirror.archive)} instead of`);
    expect(await logOf("rabbitmq")()).toContain("waiting to start");

    mirror.archive = archive;
    await expect.poll(logOf("rabbitmq")).toBe("the plugin");

    mirror.close();
    await namespace.restart(["broker-0"]);
    await expect.poll(logOf("rabbitmq")).toBe("the plugin");
    expect(await logOf("plugin")()).toMatch(/^Using \/var\/lib\/rabbitmq\/plugin-/);
  });
});
