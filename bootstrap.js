// Installs the locked packages and compiles, where needed, so that `npm start` and `npm test` work in a fresh clone.
import { spawnSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { compile, isCompiled } from "./compile.js";

const packagesIn = (lockfile) => (existsSync(lockfile) ? JSON.parse(readFileSync(lockfile, "utf8")).packages : {});
const installed = packagesIn("node_modules/.package-lock.json");
const lacking = Object.entries(packagesIn("package-lock.json")).some(
  ([path, { version, optional }]) => path !== "" && !optional && installed[path]?.version !== version,
);

if (lacking) {
  console.error("Installing the npm packages");
  // No dependency needs its install script.
  const flags = ["--ignore-scripts", "--include=dev", "--no-audit", "--no-fund", "--loglevel=error"];
  process.exitCode = spawnSync("npm", ["ci", ...flags], { stdio: ["ignore", 2, 2] }).status ?? 1;
}
if (!process.exitCode && !isCompiled()) compile();
