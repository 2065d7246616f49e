import { existsSync } from "node:fs";

/**
 * Imports one of oncemq's modules, such as "cli/main": from its TypeScript source in a checkout, so that nothing
 * has to be built first, and from dist/ in an installed package. Every process that oncemq starts enters here.
 */
export async function load(name) {
  const source = new URL(`${name}.ts`, import.meta.url);
  if (!existsSync(source)) return import(`./dist/${name}.js`);
  const { register } = await import("tsx/esm/api");
  register();
  return import(source.href);
}
