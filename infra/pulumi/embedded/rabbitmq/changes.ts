import { isDeepStrictEqual } from "node:util";
import { hasUnknown } from "../../converge.ts";

type Properties = Record<string, unknown>;

/** The inputs that differ from the state. As in the official provider, absent equals empty, and JSON is compared as data. */
export function changedInputs(state: Properties, inputs: Properties): string[] {
  const { propertiesKey, ...before } = withoutEmpty(state);
  const after = withoutEmpty(inputs);
  return Object.keys({ ...before, ...after }).filter((key) => !isDeepStrictEqual(before[key], after[key]));
}

function withoutEmpty(properties: object): Properties {
  const entries = Object.entries(properties).flatMap(([key, value]: [string, unknown]): [string, unknown][] => {
    if (value === null || value === "" || (typeof value === "object" && Object.keys(value).length === 0)) return [];
    if (key === "argumentsJson" && !hasUnknown(value)) return [[key, JSON.parse(value as string)]];
    return [[key, key === "settings" && typeof value === "object" ? withoutEmpty(value) : value]];
  });
  return Object.fromEntries(entries);
}
