import { PROGRAMS, type Sample } from "./sample.ts";

/** Does a fixed amount of work, and checks that it was all done. */
export type Contender = () => Promise<Sample>;

export interface Comparison {
  /** The median of `ratios`. */
  ratio: number;
  /** One a round. */
  ratios: number[];
  /** The median of each field. */
  ours: Sample;
  theirs: Sample;
}

const ROUNDS = 9;

/** Runs every contender once a round, after a round that warms up. Each round starts with another one. */
export async function interleave<Name extends string, Result>(
  contenders: Record<Name, () => Promise<Result>>,
  count = ROUNDS,
): Promise<Record<Name, Result>[]> {
  const names = Object.keys(contenders) as Name[];
  const rounds: Record<Name, Result>[] = [];
  for (let round = 0; round <= count; round++) {
    const results = {} as Record<Name, Result>;
    for (const name of names) results[name] = await contenders[name]();
    rounds.push(results);
    names.push(names.shift() as Name);
  }
  return rounds.slice(1);
}

export function comparison<Name extends string>(rounds: Record<Name, Sample>[], ours: Name, theirs: Name): Comparison {
  const ratios = rounds.map((round) => round[ours].perSecond / round[theirs].perSecond);
  const medians = (name: Name): Sample => {
    const of = (field: keyof Sample): number[] => rounds.map((round) => round[name][field]);
    const fields = ["perSecond", ...PROGRAMS] as const;
    return Object.fromEntries(fields.map((field) => [field, percentile(of(field), 50)])) as Sample;
  };
  return { ratio: percentile(ratios, 50), ratios, ours: medians(ours), theirs: medians(theirs) };
}

export function percentile(values: number[], rank: number): number {
  return values.toSorted((a, b) => a - b)[Math.ceil((values.length * rank) / 100) - 1] ?? NaN;
}

export function assertCount(what: string, found: number, expected: number): void {
  if (found !== expected) throw new Error(`A contender did not do its work: ${found} ${what}, and not ${expected}.`);
}
