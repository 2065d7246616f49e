import { fork } from "node:child_process";
import { copyFileSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { packagePath } from "../../infra/base/package.ts";

const RELEASED_COMMIT = "e181f2a";

export const fixture = (name: string) => join(import.meta.dirname, "fixtures", name);

/** Runs commands in a folder, without what `npm run` has put into the environment. */
export function shellIn(cwd: string) {
  mkdirSync(cwd, { recursive: true });
  const own = Object.entries(process.env).filter(([key]) => !/^(npm_(?!config_(registry|cache))|NODE_PATH)/.test(key));
  const PATH = process.env.PATH!.split(":").filter((dir) => !dir.includes("node_modules"));
  const npm = { npm_config_prefer_offline: "true", npm_config_audit: "false", npm_config_fund: "false" };
  return execa({ cwd, env: { ...Object.fromEntries(own), PATH: PATH.join(":"), ...npm }, extendEnv: false, all: true });
}

/** Builds and packs a source tree, and returns the tarball's path. */
export async function pack(tree: string, destination: string) {
  mkdirSync(destination);
  const { stdout } = await shellIn(tree)`npm pack --silent --pack-destination ${destination}`;
  return join(destination, stdout.split("\n").at(-1)!);
}

/** Writes the released source into a folder, with the dependencies of its own lockfile. */
export async function checkOutRelease(dir: string) {
  const run = shellIn(dir);
  await run`git -C ${packagePath()} archive --output ${join(dir, "source.tar")} ${RELEASED_COMMIT}`.catch((cause) => {
    throw new Error(`Cannot read commit ${RELEASED_COMMIT}. In a shallow clone, run "git fetch --unshallow".`, {
      cause,
    });
  });
  await run`tar --extract --file source.tar`;
  await run`npm ci --ignore-scripts --include=dev`;
}

/** Starts fixtures/service.js on the kit that `dir` resolves. */
export async function startService(dir: string, version: "old" | "new", env: Record<string, string>) {
  copyFileSync(fixture("service.js"), join(dir, "service.js"));
  const child = fork(join(dir, "service.js"), [version], { env, execArgv: [] });
  const outcomes: Record<string, string[]> = { payments: [], traffic: [], mails: [] };
  const replies: ((result: any) => void)[] = [];
  const exited = new Promise<never>((_, reject) =>
    child.on("exit", () => reject(new Error(`The ${version} service exited`))),
  );
  const reply = () => Promise.race([new Promise<any>((resolve) => replies.push(resolve)), exited]);
  child.on("message", ({ call, result, queue, outcome }: any) =>
    outcome ? outcomes[queue]!.push(outcome) : replies[call]!(result),
  );
  await reply();
  return {
    outcomes,
    call(method: string, ...args: unknown[]) {
      child.send({ call: replies.length, method, args });
      return reply();
    },
    kill: () => child.kill("SIGKILL"),
  };
}

export type Service = Awaited<ReturnType<typeof startService>>;
