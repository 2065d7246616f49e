const UNITS: Record<string, number> = { M: 1e6, G: 1e9, T: 1e12, Mi: 2 ** 20, Gi: 2 ** 30, Ti: 2 ** 40 };

/** NaN for anything but a whole number with one of the large units. To Kubernetes, "512m" is half a byte. */
export function bytes(quantity: string): number {
  const [, count, unit = ""] = /^([1-9]\d*)([MGT]i?)$/.exec(quantity) ?? [];
  return Number(count) * (UNITS[unit] ?? NaN);
}

/** NaN for anything but cores or millicores. */
export function cores(quantity: string): number {
  if (/^\d+m$/.test(quantity)) return parseInt(quantity) / 1000;
  return /^\d+(\.\d{1,3})?$/.test(quantity) ? Number(quantity) : NaN;
}

/** As the API server stores it. Any other spelling would show as drift after a refresh. */
export function canonicalCores(quantity: string): string {
  const millicores = Math.round(cores(quantity) * 1000);
  return millicores % 1000 === 0 ? String(millicores / 1000) : `${millicores}m`;
}

/** As the API server stores it: in the largest unit of its family that leaves a whole number. */
export function canonicalSize(quantity: string): string {
  const units = quantity.endsWith("i") ? ["Ti", "Gi", "Mi"] : ["T", "G", "M"];
  const unit = units.find((each) => bytes(quantity) % bytes(`1${each}`) === 0) ?? "";
  return `${bytes(quantity) / bytes(`1${unit}`)}${unit}`;
}
