// Compares the public types of each entry point with its report in this folder. With --update, rewrites the reports.
import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { Extractor, ExtractorConfig } from "@microsoft/api-extractor";

const update = process.argv.includes("--update");
const at = (...path) => join(import.meta.dirname, "..", ...path);
const work = at(".tmp", "api");

rmSync(work, { recursive: true, force: true });
mkdirSync(work, { recursive: true });
const flags = ["--project", at("tsconfig.build.json"), "--emitDeclarationOnly", "--outDir", join(work, "dist")];
execFileSync(process.execPath, [at("node_modules/typescript/bin/tsc"), ...flags], { stdio: "inherit" });

const { exports } = JSON.parse(readFileSync(at("package.json"), "utf8"));
for (const [entry, { types }] of Object.entries(exports)) {
  if (!types) continue;
  const name = entry.slice("./".length).replaceAll("/", "-");
  const declarations = join(work, types);
  const config = ExtractorConfig.prepare({
    configObjectFullPath: undefined,
    packageJsonFullPath: at("package.json"),
    configObject: {
      projectFolder: at(),
      mainEntryPointFilePath: declarations,
      newlineKind: "lf",
      compiler: {
        overrideTsconfig: {
          compilerOptions: { target: "ES2023", module: "NodeNext", types: ["node"], strict: true, skipLibCheck: true },
          files: [declarations],
        },
      },
      apiReport: {
        enabled: true,
        reportFileName: name,
        reportFolder: import.meta.dirname,
        reportTempFolder: work,
        // A type that is not exported by name still decides what compiles.
        includeForgottenExports: true,
      },
      messages: {
        compilerMessageReporting: { default: { logLevel: "error" } },
        // These are about release tags and comment style, and their text would put file paths into the reports.
        extractorMessageReporting: { default: { logLevel: "none" } },
        tsdocMessageReporting: { default: { logLevel: "none" } },
      },
    },
  });
  const { succeeded, apiReportChanged } = Extractor.invoke(config, {
    localBuild: update,
    printApiReportDiff: !update,
    messageCallback: (message) => void (message.handled = message.logLevel === "info"),
  });
  if (succeeded) continue;
  if (apiReportChanged) console.error(`The types of oncemq${entry.slice(1)} changed. Run "npm run api:update".`);
  process.exitCode = 1;
}
