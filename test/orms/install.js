// Installs the ORMs with no install scripts, and generates the Prisma clients. Does nothing if both are up to date.
import { createHash } from "node:crypto";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { execa } from "execa";

process.chdir(import.meta.dirname);
const schemas = ["prisma/mysql.prisma", "prisma/postgres.prisma"];
const stamp = "node_modules/.installed";
const hash = createHash("sha256")
  .update(["package-lock.json", ...schemas].map((file) => readFileSync(file, "utf8")).join())
  .digest("hex");

if (!existsSync(stamp) || !existsSync("dist") || readFileSync(stamp, "utf8") !== hash) {
  await execa("npm", ["ci", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"], { stdio: "inherit" });
  // Prisma would download its schema engine, which generating does not use, and would look for updates.
  const env = { PRISMA_SCHEMA_ENGINE_BINARY: "/bin/true", CHECKPOINT_DISABLE: "1" };
  await Promise.all(
    schemas.map((schema) => execa("node_modules/.bin/prisma", ["generate", "--schema", schema], { env })),
  );
  writeFileSync(stamp, hash);
}
