const UNITS: Record<string, number> = { M: 1e6, G: 1e9, T: 1e12, Mi: 2 ** 20, Gi: 2 ** 30, Ti: 2 ** 40 };

/** Bytes, or NaN unless it is an integer with a large unit such as Mi. To Kubernetes, "512m" is half a byte. */
export function bytes(quantity: string): number {
  const [, count, unit = ""] = /^([1-9]\d*)([MGT]i?)$/.exec(quantity) ?? [];
  return Number(count) * (UNITS[unit] ?? NaN);
}

/** Parses a CPU quantity in cores or millicores. NaN for anything else. */
export function cores(quantity: string): number {
  if (/^\d+m$/.test(quantity)) return parseInt(quantity) / 1000;
  return /^\d+(\.\d{1,3})?$/.test(quantity) ? Number(quantity) : NaN;
}

/** The API server's canonical spelling. Any other spelling would show as drift after a refresh. */
export function canonicalCores(quantity: string): string {
  const millicores = Math.round(cores(quantity) * 1000);
  return millicores % 1000 === 0 ? String(millicores / 1000) : `${millicores}m`;
}

/** The API server's canonical spelling: the largest unit of its family that leaves a whole number. */
export function canonicalSize(quantity: string): string {
  const units = quantity.endsWith("i") ? ["Ti", "Gi", "Mi"] : ["T", "G", "M"];
  const unit = units.find((each) => bytes(quantity) % bytes(`1${each}`) === 0) ?? "";
  return `${bytes(quantity) / bytes(`1${unit}`)}${unit}`;
}
