import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { resolve } from "node:path";
import { execa } from "execa";
import { packagePath } from "../../infra/base/package.ts";
import { readText } from "../inputs/text.ts";
import { progress } from "../support/terminal.ts";

interface PackageJson {
  type?: string;
  dependencies?: Record<string, string>;
}

/** Writes a small project into the working directory, and reports each file as created or kept. */
export async function init(): Promise<string[]> {
  const isModule = !existsSync("package.json") || (await packageJson("package.json")).type === "module";
  const files = new Map([["package.json", `${JSON.stringify({ private: true, type: "module" }, null, 2)}\n`]]);
  for (const name of readdirSync(packagePath("template"))) {
    const text = readFileSync(packagePath("template", name), "utf8");
    // npm leaves a .gitignore out of a package, and Pulumi ignores the default export of a CommonJS program.
    if (name === "gitignore") files.set(".gitignore", text);
    else files.set(name, name === "program.ts" && !isModule ? text.replace("export default", "export =") : text);
  }

  const report = [...files].map(([name, text]) => {
    if (existsSync(name)) return `kept     ${name}`;
    writeFileSync(name, text, { flag: "wx" });
    return `created  ${name}`;
  });
  if (!isInstalled()) await install();
  return report;
}

async function packageJson(path: string): Promise<PackageJson> {
  const text = await readText(path);
  try {
    return JSON.parse(text) as PackageJson;
  } catch (cause) {
    throw new Error(`${resolve(path)} is not JSON: ${(cause as Error).message}`, { cause });
  }
}

function isInstalled(): boolean {
  const folders = createRequire(resolve("package.json")).resolve.paths("oncemq") ?? [];
  return folders.some((folder) => existsSync(resolve(folder, "oncemq")));
}

/** Installs oncemq from the source that npx used. The bare name could resolve to another package. */
async function install(): Promise<void> {
  const installer = packagePath("..", "..");
  const manifest = resolve(installer, "package.json");
  const source = existsSync(manifest) ? (await packageJson(manifest)).dependencies?.oncemq : undefined;
  if (source === undefined) {
    throw new Error('The files are written. Now install oncemq here with "npm install", from its tarball or git URL.');
  }
  progress("Installing oncemq");
  const spec = source.startsWith("file:") ? `file:${resolve(installer, source.slice("file:".length))}` : source;
  const { failed } = await execa("npm", ["install", `oncemq@${spec}`], { stdio: "inherit", reject: false });
  if (failed) throw new Error('npm could not install oncemq. Run "oncemq init" again when that is fixed.');
}
