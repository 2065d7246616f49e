import { mkdirSync, mkdtempSync } from "node:fs";
import { join } from "node:path";
import { installTools } from "../../infra/supervisor/tools.ts";
import { packagePath } from "../../infra/base/package.ts";
import { removeWithServers } from "./servers.ts";

/** Gives the run a folder. It lies in the checkout, so that a Pulumi project in it finds oncemq and its packages. */
export default async function setup() {
  await installTools(console.error);
  mkdirSync(packagePath(".tmp"), { recursive: true });
  const dir = mkdtempSync(join(packagePath(".tmp"), "run-"));
  process.env.ONCEMQ_TEST_RUN = dir;
  return () => removeWithServers(dir);
}
