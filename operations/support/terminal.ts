/** Progress goes to standard error, so that a command's result can be piped. */
export function progress(text: string): void {
  console.error(`==> ${text}`);
}

/** Rows as aligned columns. Numbers are aligned to the right. */
export function table(rows: (string | number)[][]): string {
  const widths = (rows[0] ?? []).map((_, column) =>
    rows.reduce((width, row) => Math.max(width, String(row[column]).length), 0),
  );
  const pad = (cell: string | number, column: number): string =>
    typeof cell === "number" ? String(cell).padStart(widths[column] ?? 0) : cell.padEnd(widths[column] ?? 0);
  return rows.map((row) => `  ${row.map(pad).join("  ")}`.trimEnd()).join("\n");
}
