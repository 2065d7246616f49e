import { Option } from "commander";
import type { Stack } from "../operations/stack/stack.ts";

export const stackOption = new Option("-s, --stack <name>", "the Pulumi stack").default("local");

export async function openStack({ stack }: { stack: string }): Promise<Stack> {
  return (await import("../operations/stack/stack.ts")).Stack.open(stack);
}
