import { existsSync } from "node:fs";

let fromSource;

/**
 * Imports one of oncemq's modules, such as "cli/main": from dist/, or from its TypeScript source in a checkout that
 * has changed since it was compiled. Every process that oncemq starts enters here.
 */
export async function load(name) {
  return import((await (fromSource ??= prepare())) ? `./${name}.ts` : `./dist/${name}.js`);
}

async function prepare() {
  const checkout = new URL("compile.js", import.meta.url);
  if (!existsSync(checkout) || (await import(checkout.href)).isCompiled()) return false;
  (await import("tsx/esm/api")).register();
  return true;
}
