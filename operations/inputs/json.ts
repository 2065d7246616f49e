import { type JSONPath, printParseErrorCode, visit } from "jsonc-parser";
import { InputError } from "./input-error.ts";

const STRICT = { disallowComments: true, allowTrailingComma: false };

/** V8's own message often lacks the place, and quotes the text around it, which can hold a password. */
export function parseJson(text: string, name: string): unknown {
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
          throw new InputError(`${name}:${line + 1}:${column + 1}: This is not valid JSON: ${cause}.`);
        },
      },
      STRICT,
    );
    throw new InputError(`${name}: This is not valid JSON.`);
  }
}

/** The line of each section of a document and of each item in one, under keys such as "queues" and "queues/3". */
export function sectionLines(text: string): Map<string, number> {
  const lines = new Map<string, number>();
  let depth = 0;
  const note = (line: number, path: () => JSONPath): void => {
    if (depth <= 2) lines.set(path().join("/"), line + 1);
  };
  const open = (_offset: number, _length: number, line: number, _column: number, path: () => JSONPath): void => {
    note(line, path);
    depth++;
  };
  const close = (): void => void depth--;
  visit(text, {
    onObjectBegin: open,
    onArrayBegin: open,
    onObjectEnd: close,
    onArrayEnd: close,
    onLiteralValue: (_value, _offset, _length, line, _column, path) => note(line, path),
  });
  return lines;
}
