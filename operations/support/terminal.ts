const SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏";
const FRAME_MS = 100;
const ERASE_LINE = "\r\x1b[K";

const isLive = (): boolean => process.stderr.isTTY && process.env.TERM !== "dumb";

/** Announces a phase. It goes to standard error, so that a command's result can be piped. */
export function progress(text: string): void {
  console.error(`${isLive() ? ERASE_LINE : ""}==> ${text}`);
}

/** On a terminal, keeps one line with the elapsed time and `status()` up to date until `work` ends. */
export async function withSpinner<T>(work: Promise<T>, status = (): string => ""): Promise<T> {
  if (!isLive()) return work;
  const start = performance.now();
  let frame = 0;
  const timer = setInterval(() => {
    const seconds = Math.floor((performance.now() - start) / 1000);
    const line = `  ${SPINNER.charAt(frame++ % SPINNER.length)} ${seconds} s  ${status()}`;
    // A line that wraps could not be erased.
    process.stderr.write(ERASE_LINE + line.slice(0, (process.stderr.columns || 80) - 1));
  }, FRAME_MS);
  try {
    return await work;
  } finally {
    clearInterval(timer);
    if (frame > 0) process.stderr.write(ERASE_LINE);
  }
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
