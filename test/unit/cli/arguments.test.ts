import { Command } from "commander";
import { describe, expect, it } from "vitest";
import * as migrate from "../../../cli/migrate.ts";
import * as parked from "../../../cli/parked.ts";
import { migrateCommand } from "../../../infra/change/markers.ts";

describe("the day-two commands", () => {
  it.for([
    [["parked", "purge", "q", "--body", ""], "must not be empty"],
    [["parked", "purge", "q", "--before", "yesterday"], "Expected a time"],
    [["parked", "purge", "q", "--before", "2030-01-31T08:00"], "Expected a time"],
    [["parked", "replay", "q", "--limit", "0"], "whole number above 0"],
    [["parked", "purge"], "missing required argument"],
    [["migrate", "q", "--timeout", "5m"], "whole number above 0"],
  ] as const)("refuse %j before they open a stack", async ([args, message]) => {
    const program = new Command().exitOverride().configureOutput({ writeErr: () => {} });
    for (const command of [migrate, parked]) command.register(program);
    await expect(program.parseAsync(args, { from: "user" })).rejects.toThrow(message);
  });

  it("are suggested with names that a shell leaves alone", () => {
    expect(migrateCommand("local", ["payments.eu", "it's $HOME"])).toBe(`oncemq migrate payments.eu 'it'\\''s $HOME'`);
  });
});
