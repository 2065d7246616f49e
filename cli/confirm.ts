import { createInterface } from "node:readline/promises";

/** Asks at the terminal, and throws unless the answer is yes. */
export async function confirm(question: string): Promise<void> {
  if (!process.stdin.isTTY)
    throw new Error("This command asks for confirmation, but there is no terminal. Add --yes to confirm.");
  const prompt = createInterface({ input: process.stdin, output: process.stderr });
  const answer = await prompt.question(`${question} [y/N] `).finally(() => prompt.close());
  if (!/^y(es)?$/i.test(answer.trim())) throw new Error("Nothing was changed.");
}
