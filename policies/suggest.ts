import { closest, distance } from "fastest-levenshtein";

/** The known name that `name` is most likely a misspelling of. */
export function suggest(name: string, known: readonly string[]): string | undefined {
  // Case, separators and the "x-" prefix are the usual slips, and cost nothing here.
  const bare = (text: string): string => text.toLowerCase().replace(/^x[-_ ]|[-_. ]/g, "");
  const candidates = known.map(bare);
  const best = closest(bare(name), candidates);
  const slips = Math.min(3, Math.floor(best.length / 5) + (best.length > 5 ? 1 : 0)) || 1;
  return distance(bare(name), best) <= slips ? known[candidates.indexOf(best)] : undefined;
}
