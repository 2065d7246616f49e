import type { Settings } from "../../policies/settings.ts";
import { reading } from "./input-error.ts";
import { isModule } from "./read-source.ts";
import { readText } from "./text.ts";

/** Rule settings from a module's default export, a JSON or YAML file, or a stack's own settings file. `check` validates them. */
export async function readRuleSettings(path: string): Promise<Settings> {
  return reading(path, async () => {
    const text = await readText(path);
    if (isModule(path)) {
      const settings = await (await import("./topology-module.ts")).importDefault(path);
      if (typeof settings !== "object" || !settings)
        throw new Error("Its default export is not an object of rule settings.");
      return settings;
    }
    const document = ((await import("yaml")).parse(text, { prettyErrors: true }) ?? {}) as {
      config?: Record<string, Settings>;
    };
    return document.config ? (document.config["oncemq:rules"] ?? {}) : (document as Settings);
  });
}
