import type { ReportedProblem } from "../../policies/input.ts";
import { type JsonDetails, jsonDetails, parseKeepingFirst } from "./json.ts";

export type Path = readonly PropertyKey[];
export type Fields = Record<string, unknown>;

/** A problem that was found while reading, with its place in the part's document and the vhost that it concerns. */
export interface PlacedProblem extends ReportedProblem {
  path: Path;
  vhost?: string;
}

/** One document in the shape of a definitions file. A file may hold several. */
export interface Part {
  document: unknown;
  /** The line of the file on which a section, or an item in one, starts. */
  line: (path: Path) => number;
  json?: JsonDetails;
  /** Set when the objects are declared one by one instead of imported, to what is wrong with those declarations. */
  declared?: PlacedProblem[];
  /** What the file holds beside the document, for `import` to list. */
  omitted?: string[];
}

/** `parsed` is the value of `text`. `fileLine` turns a line of the text into one of the file. */
export function jsonPart(text: string, parsed: unknown, fileLine = (line: number): number => line): Part {
  const json = jsonDetails(text);
  return {
    document: json.repeats.length > 0 ? parseKeepingFirst(text) : parsed,
    line: (path) => fileLine(json.lines.get(path.slice(0, 2).join("/")) ?? 1),
    json,
  };
}

export function isFields(value: unknown): value is Fields {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}
