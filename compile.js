// A checkout runs from dist/ while that matches the source, which spares each process half a second of tsx.
import { execFileSync } from "node:child_process";
import { existsSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";

const at = (...path) => join(import.meta.dirname, ...path);
const STAMP = at("dist", ".sources");

function sources() {
  const { include } = JSON.parse(readFileSync(at("tsconfig.build.json"), "utf8"));
  const files = include.flatMap((dir) => readdirSync(at(dir), { recursive: true }).map((file) => join(dir, file)));
  const typescript = files.filter((file) => /(?<!\.d)\.ts$/.test(file));
  return typescript.map((file) => `${file} ${statSync(at(file)).mtimeMs}`).join("\n");
}

export const isCompiled = () => existsSync(STAMP) && readFileSync(STAMP, "utf8") === sources();

export function compile() {
  const stamp = sources();
  rmSync(at("dist"), { recursive: true, force: true });
  const flags = ["--project", at("tsconfig.build.json"), "--noCheck", "--declaration", "false"];
  execFileSync(process.execPath, [at("node_modules/typescript/bin/tsc"), ...flags], { stdio: ["ignore", 2, 2] });
  writeFileSync(STAMP, stamp);
}
