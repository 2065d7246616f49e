// Follows docs/tutorial.md as a reader does. The page is the only copy of its commands, files and output.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect } from "vitest";
import { packagePath } from "../../infra/base/package.ts";

interface Terminal {
  cwd: string;
  env: Record<string, string | undefined>;
}

/** How the page shows that the reader presses Ctrl-C. */
const CTRL_C = "^C\n";

/**
 * Saves each `ts` block under the name that the text before it gives, and runs each `sh` block. A `text` block is the
 * whole output of the commands before it. Returns the output of all commands.
 */
export async function followTutorial({ cwd, env }: Terminal, tarball: string): Promise<string> {
  const page = readFileSync(packagePath("docs/tutorial.md"), "utf8");
  const blocks = [...page.matchAll(/([^]*?)^```(\w*)\n([^]*?)^```/gm)];
  // Without `npm_config_yes`, npx would ask the registry for a command that is not installed.
  const terminal = { cwd, env: { ...env, TARBALL: tarball, npm_config_yes: "false" } };
  let transcript = "";
  for (const [index, [, prose, language, code]] of blocks.entries()) {
    if (language === "ts") {
      const name = /Save \w+ as\s`(.+)`:\s*$/.exec(prose!)?.[1];
      if (!name) throw new Error(`The tutorial does not say where to save this code:\n${code}`);
      writeFileSync(join(cwd, name), code!);
    } else if (language === "sh") {
      const next = blocks[index + 1];
      const shown = next?.[2] === "text" ? next[3] : undefined;
      transcript += await runBlock(terminal, code!.replace(/\/path\/to\/oncemq-\S+/, '"$TARBALL"'), shown);
    } else {
      expect([blocks[index - 1]?.[2], language], `A block that nothing checks:\n${code}`).toEqual(["sh", "text"]);
    }
  }
  return transcript;
}

async function runBlock({ cwd, env }: Terminal, commands: string, shown: string | undefined): Promise<string> {
  let output = "";
  for (const command of commands.trim().split("\n")) {
    // For a single command, bash replaces itself with the program, which therefore gets the signal.
    const child = execa("bash", ["-c", command], { cwd, env, extendEnv: false, stdin: "ignore", reject: false });
    child.stdout.on("data", (text) => {
      output += text;
      if (shown === undefined) return;
      if (!shown.startsWith(output)) child.kill("SIGTERM");
      else if (shown === output + CTRL_C && child.kill("SIGINT")) output += CTRL_C;
    });
    const { signal, failed, message } = await child;
    if (signal === "SIGKILL" && shown !== undefined) output += "Killed\n";
    else if (failed) throw new Error(message);
  }
  if (shown !== undefined) expect(output, commands).toBe(shown);
  return output;
}
