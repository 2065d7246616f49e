/** Returns an option that must name a table or a column, or throws an error that names the option. */
export function requireName(option: string, name: string): string {
  // Client libraries would take a question mark for a parameter.
  if (typeof name === "string" && /^[^.?\0]+(\.[^.?\0]+)?$/.test(name)) return name;
  throw new TypeError(`${option} must be a SQL name, but is ${JSON.stringify(name)}`);
}

/** Puts `mark` around each part of a dotted name. */
export const quoteWith = (mark: string, name: string): string =>
  requireName("A table or column", name).replace(/[^.]+/g, (part) => mark + part.replaceAll(mark, mark + mark) + mark);
