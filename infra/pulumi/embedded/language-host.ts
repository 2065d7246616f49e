/** Replaces pulumi-language-nodejs. It runs a program with the runner from that program's own Pulumi SDK. */
import { createRequire } from "node:module";
import { join } from "node:path";
import { LanguageRuntimeService } from "@pulumi/pulumi/proto/language_grpc_pb.js";
import language, { type RunRequest, type RunResponse } from "@pulumi/pulumi/proto/language_pb.js";
import plugin from "@pulumi/pulumi/proto/plugin_pb.js";
import { serve } from "./serve.ts";

/** The runner's exit code when it has already shown the user what went wrong. */
const ALREADY_REPORTED = 32;

async function run(request: RunRequest): Promise<RunResponse> {
  // Imported here for a faster start: the engine starts two language hosts, and only one runs the program.
  const { execa, parseCommandString } = await import("execa");
  const info = request.getInfo();
  if (!info) throw new Error("The engine did not say which program to run.");
  const options = (info.getOptions()?.toJavaScript() ?? {}) as {
    typescript?: boolean;
    nodeargs?: string;
    tsconfig?: string;
  };
  const directory = info.getProgramDirectory();
  const flags = {
    monitor: request.getMonitorAddress(),
    engine: process.argv.at(-1),
    organization: request.getOrganization(),
    project: request.getProject(),
    stack: request.getStack(),
    "root-directory": info.getRootDirectory(),
    pwd: directory,
    parallel: request.getParallel(),
  };
  const { failed, exitCode, signal } = await execa(
    process.execPath,
    [
      ...parseCommandString(options.nodeargs ?? ""),
      createRequire(join(directory, "Pulumi.yaml")).resolve("@pulumi/pulumi/cmd/run"),
      ...Object.entries(flags).flatMap(([flag, value]) => (value ? [`--${flag}=${value}`] : [])),
      ...(request.getDryrun() ? ["--dry-run"] : []),
      info.getEntryPoint(),
      ...request.getArgsList(),
    ],
    {
      cwd: directory,
      stdio: ["ignore", "inherit", "inherit"],
      reject: false,
      env: {
        PULUMI_CONFIG: JSON.stringify(Object.fromEntries(request.getConfigMap().toArray())),
        PULUMI_CONFIG_SECRET_KEYS: JSON.stringify(request.getConfigsecretkeysList()),
        PULUMI_NODEJS_TYPESCRIPT: String(options.typescript ?? true),
        PULUMI_NODEJS_TSCONFIG_PATH: options.tsconfig,
      },
    },
  );
  const response = new language.RunResponse();
  if (exitCode === ALREADY_REPORTED) return response.setBail(true);
  return failed ? response.setError(`The program ended with ${signal ?? `exit code ${exitCode}`}.`) : response;
}

serve(LanguageRuntimeService, {
  getPluginInfo: () => new plugin.PluginInfo().setVersion("1.0.0"),
  getRequiredPlugins: () => new language.GetRequiredPluginsResponse(),
  run,
});
