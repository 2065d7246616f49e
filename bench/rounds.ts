/** Does a fixed amount of work, checks that it was all done, and gives its messages a second. */
export type Contender = () => Promise<number>;

export interface Comparison {
  /** The median of `ratios`. */
  ratio: number;
  /** One a round. */
  ratios: number[];
  oursPerSecond: number;
  theirsPerSecond: number;
}

const ROUNDS = 5;

/** Runs every contender once a round, after a round that warms up. Each round starts with another one. */
export async function interleave<Name extends string, Result>(
  contenders: Record<Name, () => Promise<Result>>,
): Promise<Record<Name, Result>[]> {
  const names = Object.keys(contenders) as Name[];
  const rounds: Record<Name, Result>[] = [];
  for (let round = 0; round <= ROUNDS; round++) {
    const results = {} as Record<Name, Result>;
    for (const name of names) results[name] = await contenders[name]();
    rounds.push(results);
    names.push(names.shift() as Name);
  }
  return rounds.slice(1);
}

export function comparison<Name extends string>(rounds: Record<Name, number>[], ours: Name, theirs: Name): Comparison {
  const ratios = rounds.map((round) => round[ours] / round[theirs]);
  return {
    ratio: percentile(ratios, 50),
    ratios,
    oursPerSecond: percentile(
      rounds.map((round) => round[ours]),
      50,
    ),
    theirsPerSecond: percentile(
      rounds.map((round) => round[theirs]),
      50,
    ),
  };
}

export function percentile(values: number[], rank: number): number {
  return values.toSorted((a, b) => a - b)[Math.ceil((values.length * rank) / 100) - 1] ?? NaN;
}

export async function seconds(work: () => Promise<unknown>): Promise<number> {
  const started = performance.now();
  await work();
  return (performance.now() - started) / 1000;
}

export function assertCount(what: string, found: number, expected: number): void {
  if (found !== expected) throw new Error(`A contender did not do its work: ${found} ${what}, and not ${expected}.`);
}
