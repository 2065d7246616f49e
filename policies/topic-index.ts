import { cached } from "./collections.ts";

interface Node<T> {
  children: Map<string, Node<T>>;
  /** Reached through "#", so it takes any number of further words. */
  repeats: boolean;
  value?: T;
}

/** Values filed under topic patterns. A lookup's cost follows the key's length, not the number of patterns. */
export class TopicIndex<T> {
  readonly #root: Node<T> = { children: new Map(), repeats: false };

  constructor(patterns: Iterable<[string, T]>) {
    for (const [pattern, value] of patterns) {
      let node = this.#root;
      for (const word of words(pattern)) {
        node = cached(node.children, word, () => ({ children: new Map(), repeats: word === "#" }));
      }
      node.value = value;
    }
  }

  matching(key: string): T[] {
    let nodes = withSkips([this.#root]);
    for (const word of words(key)) {
      nodes = withSkips(
        nodes.flatMap((node) => [node.children.get(word), node.children.get("*"), node.repeats ? node : undefined]),
      );
    }
    return nodes.flatMap(({ value }) => (value === undefined ? [] : [value]));
  }
}

/** Adds the nodes that are reached when "#" matches no word. */
function withSkips<T>(nodes: (Node<T> | undefined)[]): Node<T>[] {
  const all = new Set(nodes);
  for (const node of all) all.add(node?.children.get("#"));
  return [...all].filter((node) => node !== undefined);
}

function words(text: string): string[] {
  return text === "" ? [] : text.split(".");
}
