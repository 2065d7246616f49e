import { getHeapStatistics } from "node:v8";

const MAX_DEPTH = 250_000;
/** A shorter text cannot pass either limit. */
const SCANNED_FROM = 2 * MAX_DEPTH;
/** The least heap that V8 takes for an object, an array, and each further item. */
const HEAP_BYTES = { object: 56, array: 40, item: 8 };
const MAY_ROUND = /(?:^|[\s:,[-])\d{16}/;

/** An integer that a double would round becomes a string of its digits, so that two 64-bit ids never merge. */
export function parseJson(text: string): unknown {
  if (text.length >= SCANNED_FROM) checkSize(text);
  if (!MAY_ROUND.test(text)) return JSON.parse(text);
  JSON.parse(text); // The added quotes could make invalid JSON valid.
  return JSON.parse(quoteLargeIntegers(text));
}

export function parseOrUndefined(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** `JSON.parse` ends the process when it runs out of heap, so this refuses such a text first. */
function checkSize(text: string): void {
  let [depth, bytes] = [0, 0];
  for (let at = 0; at < text.length; at++) {
    const character = text[at];
    if (character === '"') at = closingQuote(text, at);
    else if (character === ",") bytes += HEAP_BYTES.item;
    else if (character === "]" || character === "}") depth--;
    else if (character === "[" || character === "{") {
      bytes += character === "[" ? HEAP_BYTES.array : HEAP_BYTES.object;
      if (++depth > MAX_DEPTH) throw new RangeError(`its JSON is nested deeper than the limit of ${MAX_DEPTH}`);
    }
  }
  const limit = getHeapStatistics().heap_size_limit / 2;
  if (bytes > limit) {
    throw new RangeError(`its JSON needs ${bytes} bytes or more, past the limit of half the heap (${limit} bytes)`);
  }
}

function quoteLargeIntegers(text: string): string {
  const tokens = /"|-?\d[\d.eE+-]*/g;
  let [quoted, copied] = ["", 0];
  for (let match; (match = tokens.exec(text));) {
    const [token] = match;
    if (token === '"') tokens.lastIndex = closingQuote(text, match.index) + 1;
    else if (token.length >= 16 && /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token))) {
      quoted += `${text.slice(copied, match.index)}"${token}"`;
      copied = tokens.lastIndex;
    }
  }
  return quoted + text.slice(copied);
}

/** A regular expression for a whole string would overflow the stack on millions of escapes. */
function closingQuote(text: string, opening: number): number {
  for (let at = opening + 1; at < text.length; at++) {
    if (text[at] === '"') return at;
    if (text[at] === "\\") at++;
  }
  return text.length;
}
