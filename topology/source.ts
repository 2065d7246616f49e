import type { Omission } from "./import.ts";

const WIDTH = 120;

/** A topology file. With several vhosts, its default export is a list with one topology for each. */
export function topologySource(topologies: object[], omissions: Omission[]): string {
  const call = (topology: object, indent: string): string => `defineTopology(${block(topology, indent)})`;
  const [only, ...more] = topologies;
  const exported =
    only && more.length === 0 ? call(only, "") : `[\n${topologies.map((each) => `  ${call(each, "  ")},\n`).join("")}]`;
  const notes = omissions.map((omission) => `// - ${formatOmission(omission)}\n`).join("");
  return [
    'import { defineTopology } from "oncemq/topology";\n',
    ...(notes ? [`// Not expressed here:\n${notes}`] : []),
    `export default ${exported};\n`,
  ].join("\n");
}

export function formatOmission({ vhost, text }: Omission): string {
  return escapeInvisible(vhost === undefined ? text : `vhost ${JSON.stringify(vhost)}, ${text}`);
}

/** JSON leaves in the separators that end a comment, and the marks that make code read in another order. */
function escapeInvisible(text: string): string {
  return text.replace(
    /[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu,
    (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

function inline(value: unknown): string {
  if (typeof value !== "object" || value === null) return escapeInvisible(JSON.stringify(value));
  const items = members(value).map(([prefix, item]) => prefix + inline(item));
  if (Array.isArray(value)) return `[${items.join(", ")}]`;
  return items.length > 0 ? `{ ${items.join(", ")} }` : "{}";
}

/** One member a line. A member stays on its line where it fits, except a section, which lists its objects. */
function block(value: object, indent: string, isTop = true): string {
  const lines = members(value).map(([prefix, item]) => {
    const start = `${indent}  ${prefix}`;
    const isNested = typeof item === "object" && item !== null;
    const line = isTop && isNested ? undefined : `${start}${inline(item)},\n`;
    if (line && (line.length <= WIDTH + 1 || !isNested)) return line;
    return `${start}${block(item as object, `${indent}  `, false)},\n`;
  });
  return Array.isArray(value) ? `[\n${lines.join("")}${indent}]` : `{\n${lines.join("")}${indent}}`;
}

function members(value: object): [prefix: string, item: unknown][] {
  if (Array.isArray(value)) return value.map((item) => ["", item]);
  return Object.entries(value).map(([key, item]) => [`${/^[A-Za-z_$][\w$]*$/.test(key) ? key : inline(key)}: `, item]);
}
