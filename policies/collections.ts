export function groupBy<T>(items: Iterable<T>, key: (item: T) => string): Map<string, T[]> {
  const groups = new Map<string, T[]>();
  for (const item of items) cached(groups, key(item), () => []).push(item);
  return groups;
}

export function cached<K, V>(cache: Map<K, V>, key: K, compute: () => NoInfer<V>): V {
  if (!cache.has(key)) cache.set(key, compute());
  return cache.get(key) as V;
}

/** One key for a name in a vhost. The length keeps "a" with "bc" apart from "ab" with "c". */
export function scoped(vhost: string, name: string): string {
  return `${vhost.length}:${vhost}${name}`;
}
