/** The parts of a pattern: an escape, a character class, the start of a group, a counted repeat, or one character. */
const TOKEN =
  /\\[pPxgk]\{[^}]*\}|\\.?|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*\]?|\(\?(?:<[=!]|P?<\w+>|'\w+'|[a-zA-Z-]*[:)]|[=!>|])|\(|\{\d+(?:,\d*)?\}|./gs;

/** Comments, quoting, verbs, conditions and recursion, after which the tokens above mean something else. */
const ADVANCED = /\\[Qc]|\(\*[A-Z]|\(\?(?:[#(R&+\dC]|-\d|P[=>]|[a-zA-Z]*x)/;

/**
 * Why PCRE, which RabbitMQ uses, cannot compile a pattern, as the rest of a sentence about it. JavaScript's own
 * verdict does not tell: it takes `[]`, and refuses `a++`. Undefined where no fault is certain.
 */
export function patternFault(pattern: string): string | undefined {
  if (ADVANCED.test(pattern)) return undefined;
  const groups: string[] = [];
  let previous: "nothing" | "atom" | "repeat" | "modifier" = "nothing";
  for (const token of pattern.match(TOKEN) ?? []) {
    if (/^(?:[*+?]|\{\d.*)$/.test(token)) {
      const isModifier: boolean = previous === "repeat" && (token === "+" || token === "?");
      if (previous !== "atom" && !isModifier) return `has nothing for ${token} to repeat`;
      const [min = 0, max = Infinity] = token.match(/\d+/g)?.map(Number) ?? [];
      if (min > max) return `has the numbers of ${token} out of order`;
      if (/^[*+]$/.test(token) && !isModifier && /^\(\?<[=!]/.test(groups.at(-1) ?? ""))
        return "looks behind without a limit";
      previous = isModifier ? "modifier" : "repeat";
      continue;
    }
    if (token === "\\") return "ends in a backslash";
    if (/^\\[uUlL]$/.test(token)) return `has ${token}, an escape that PCRE lacks`;
    if (/^\\[1-7]$/.test(token) && !pattern.includes("(") && !/\\\d\d/.test(pattern))
      return `has no group for ${token}`;
    const fault = token.startsWith("[") && classFault(token);
    if (fault) return fault;
    if (token === ")" && groups.pop() === undefined) return "closes a group that it never opened";
    if (token.startsWith("(") && !token.endsWith(")")) groups.push(token);
    previous = /^[(|^$]/.test(token) ? "nothing" : "atom";
  }
  return groups.length > 0 ? "leaves a group open" : undefined;
}

function classFault(token: string): string | undefined {
  // A "]" that comes first is a member, and does not close the class.
  const members = token.replace(/^\[\^?/, "").match(/\[:\^?\w+:\]|\\x[\da-fA-F]{0,2}|\\\d+|\\.|./gs) ?? [];
  if (members.length < 2 || members.pop() !== "]") return "leaves a character class open";
  for (let i = 0; i + 2 < members.length; i++) {
    const [from = "", dash, to = ""] = members.slice(i, i + 3);
    if (dash !== "-") continue;
    if (from.length === 1 && /^[ -~]$/.test(to) && from > to) return `has the range ${from}-${to} out of order`;
    i += 2;
  }
  return undefined;
}
