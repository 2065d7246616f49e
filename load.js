import { existsSync } from "node:fs";

let typescript;

/**
 * Imports one of oncemq's modules, such as "cli/main": from its TypeScript source in a checkout, so that nothing
 * has to be built first, and from dist/ in an installed package. Every process that oncemq starts enters here.
 */
export async function load(name) {
  const source = new URL(`${name}.ts`, import.meta.url);
  if (!existsSync(source)) return import(`./dist/${name}.js`);
  await (typescript ??= import("tsx/esm/api").then(({ register }) => register()));
  return import(source.href);
}
