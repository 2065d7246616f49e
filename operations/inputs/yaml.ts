import { type Document, isNode, isScalar, LineCounter, parseAllDocuments, type ScalarTag } from "yaml";
import { InputError } from "./input-error.ts";
import type { Path } from "./part.ts";

/** The parser needs about a hundred times this much memory. */
const MAX_LENGTH = 20_000_000;

/** Kubernetes and Helm read these words as booleans, as YAML 1.1 does. */
const WORD_BOOLEANS: ScalarTag = {
  tag: "tag:yaml.org,2002:bool",
  default: true,
  test: /^(?:[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF)$/,
  resolve: (word) => /^(yes|on)$/i.test(word),
};

/** A value in a YAML file. */
export interface Located {
  value: unknown;
  /** The line on which the value at this path below it starts. */
  line: (path: Path) => number;
  /** Whether the string at this path has the same lines in the file, from the next line on. */
  isLiteralBlock: (path: Path) => boolean;
}

export function parseYaml(text: string, name: string): Located[] {
  if (text.length > MAX_LENGTH) {
    throw new Error(`It is over the limit of ${MAX_LENGTH / 1e6} MB for YAML. Split it, or export the broker as JSON.`);
  }
  const lineCounter = new LineCounter();
  const options = { lineCounter, merge: true, uniqueKeys: false, prettyErrors: false, logLevel: "error" } as const;
  // YAML counts a lone carriage return as a line break, and the parser does not.
  return parseAllDocuments(text.replace(/\r\n?/g, "\n"), { ...options, customTags: [WORD_BOOLEANS] }).map(
    (document: Document) => {
      const [error] = document.errors;
      if (error) {
        // The parser's own message can quote the text, which can hold a password.
        const { line, col } = lineCounter.linePos(error.pos[0]);
        const cause = error.code.toLowerCase().replaceAll("_", " ");
        throw new InputError(`${name}:${line}:${col}: This is not valid YAML: ${cause}.`);
      }
      const line = (path: Path): number => {
        const node = path.length > 0 ? document.getIn(path, true) : document.contents;
        if (isNode(node) && node.range) return lineCounter.linePos(node.range[0]).line;
        // The path leads through an alias, or to a value that is left out.
        return path.length > 0 ? line(path.slice(0, -1)) : 1;
      };
      const isLiteralBlock = (path: Path): boolean => {
        const node = document.getIn(path, true);
        return isScalar(node) && node.type === "BLOCK_LITERAL";
      };
      return { value: document.toJS({ maxAliasCount: 100_000 }) as unknown, line, isLiteralBlock };
    },
  );
}

export function child({ value, line, isLiteralBlock }: Located, key: string | number): Located {
  return {
    value: (value as Record<string | number, unknown>)[key],
    line: (path) => line([key, ...path]),
    isLiteralBlock: (path) => isLiteralBlock([key, ...path]),
  };
}
