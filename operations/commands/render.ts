import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { parse } from "yaml";
import { render } from "../../infra/targets/kubernetes/render.ts";
import { projectRoot } from "../../infra/base/project.ts";
import { ownSettings } from "../../infra/base/settings.ts";
import { settingsFile, stackTarget } from "../stack/engine.ts";
import { programTopology } from "../stack/program.ts";

/** A Kubernetes stack's manifests, from the project's files alone. */
export async function renderStack(stack: string): Promise<string> {
  if (stack !== "local" && !existsSync(settingsFile(stack))) throw new Error(`There is no ${settingsFile(stack)}.`);
  if (stackTarget(stack) !== "kubernetes") {
    throw new Error(`Stack "${stack}" has no manifests, as its oncemq:target is "${stackTarget(stack)}".`);
  }
  const configIn = (file: string): object | undefined =>
    (parse(readFileSync(file, "utf8")) as { config?: object }).config;
  // A setting in Pulumi.yaml holds for every stack that does not have its own.
  const config: Record<string, unknown> = {
    ...configIn(join(projectRoot(), "Pulumi.yaml")),
    ...configIn(settingsFile(stack)),
  };
  const asText = Object.entries(config).map(([key, value]): [string, string] => [
    key,
    typeof value === "string" ? value : JSON.stringify(value),
  ]);
  const { target, rules, passwords, ...settings } = ownSettings(Object.fromEntries(asText));
  return render(settings, await programTopology());
}
