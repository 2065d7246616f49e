import { type JSONPath, type Node, parseTree, printParseErrorCode, visit } from "jsonc-parser";
import { InputError } from "./input-error.ts";

const STRICT = { disallowComments: true, allowTrailingComma: false };

/**
 * V8's own message often lacks the place, and quotes the text around it, which can hold a password.
 * `place` turns a line and column of the text into a place in the file.
 */
export function parseJson(
  text: string,
  name: string,
  place = (line: number, column: number): string => `${line}:${column}`,
): unknown {
  try {
    return JSON.parse(text);
  } catch {
    if (text.trim() === "") throw new InputError(`${name}: It is empty.`);
    visit(
      text,
      {
        onError(code, _offset, _length, line, column) {
          const cause = printParseErrorCode(code)
            .replace(/\B[A-Z]/g, " $&")
            .toLowerCase();
          throw new InputError(`${name}:${place(line + 1, column + 1)}: This is not valid JSON: ${cause}.`);
        },
      },
      STRICT,
    );
    throw new InputError(`${name}: This is not valid JSON.`);
  }
}

/** What the text of a JSON document says beyond its parsed value. */
export interface JsonDetails {
  /** The line of each section and of each item in one, under keys such as "queues" and "queues/3". */
  lines: Map<string, number>;
  /** Whole numbers that are written as floats, such as 5000.0 and 1e3. RabbitMQ tells them from integers. */
  floats: { path: JSONPath; text: string }[];
  /** The paths of keys that an object has more than once. */
  repeats: JSONPath[];
}

export function jsonDetails(text: string): JsonDetails {
  const details: JsonDetails = { lines: new Map(), floats: [], repeats: [] };
  const open: Set<string>[] = [];
  const note = (line: number, path: () => JSONPath): void => {
    const key = open.length <= 2 ? path().join("/") : undefined;
    if (key !== undefined && !details.lines.has(key)) details.lines.set(key, line + 1);
  };
  const begin = (_offset: number, _length: number, line: number, _column: number, path: () => JSONPath): void => {
    note(line, path);
    open.push(new Set());
  };
  const end = (): void => void open.pop();
  visit(text, {
    onObjectBegin: begin,
    onArrayBegin: begin,
    onObjectEnd: end,
    onArrayEnd: end,
    onObjectProperty(key, _offset, _length, _line, _column, path) {
      if (open.at(-1)?.has(key)) details.repeats.push([...path(), key]);
      open.at(-1)?.add(key);
    },
    onLiteralValue(value, offset, length, line, _column, path) {
      note(line, path);
      const written = Number.isInteger(value) ? text.slice(offset, offset + length) : "";
      if (/[.e]/i.test(written)) details.floats.push({ path: path(), text: written });
    },
  });
  return details;
}

/** Of a repeated key, RabbitMQ takes the first value, where `JSON.parse` takes the last. */
export function parseKeepingFirst(text: string): unknown {
  const valueOf = (node: Node | undefined): unknown => {
    if (node?.type === "array") return node.children?.map(valueOf);
    if (node?.type !== "object") return node?.value;
    const entries = new Map<unknown, unknown>();
    for (const { children: [key, value] = [] } of node.children ?? []) {
      if (!entries.has(key?.value)) entries.set(key?.value, valueOf(value));
    }
    return Object.fromEntries(entries);
  };
  return valueOf(parseTree(text));
}
