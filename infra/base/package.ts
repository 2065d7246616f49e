import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";

const root = dirname(createRequire(import.meta.url).resolve("oncemq/package.json"));

/** The path of a file in the oncemq package, whether this code runs from source or from dist/. */
export function packagePath(...segments: string[]): string {
  return join(root, ...segments);
}

/** Arguments for `node` that run one of oncemq's modules, such as "operations/demo/consumer", as a process. */
export function moduleArguments(name: string): string[] {
  const loader = JSON.stringify(pathToFileURL(packagePath("load.js")).href);
  // The name takes the place of the script's path, so that the module's own arguments start at process.argv[2].
  return ["--eval", `import(${loader}).then(({ load }) => load(process.argv[1]))`, "--", name];
}
