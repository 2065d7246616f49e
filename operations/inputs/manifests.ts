import { parseJson } from "./json.ts";
import { type Fields, isFields, jsonPart, type Part } from "./part.ts";
import { isOperatorResource, operatorPart } from "./topology-operator.ts";
import { child, type Located, parseYaml } from "./yaml.ts";

/** For each section, fields that tell its items from those of another program's list of the same name. */
const SIGNATURES: Record<string, (item: Fields) => boolean> = {
  queues: (item) => "name" in item && ["vhost", "durable", "auto_delete", "arguments"].some((key) => key in item),
  exchanges: (item) => "name" in item && "type" in item,
  bindings: (item) => "source" in item && "destination" in item,
  policies: (item) => "pattern" in item && "definition" in item,
  permissions: (item) => "user" in item && "configure" in item,
  users: (item) => "name" in item && ("password_hash" in item || ("password" in item && "tags" in item)),
  vhosts: (item) => "name" in item && (Object.keys(item).length === 1 || "metadata" in item),
};

/** The Topology Operator's resources and the definitions in Kubernetes manifests or Helm values. */
export function manifestParts(text: string, name: string, cluster?: string): Part[] {
  const documents = parseYaml(text, name).flatMap(listItems);
  const resources = documents.filter(({ value }) => isOperatorResource(value));
  const parts = documents.flatMap((each) => (isOperatorResource(each.value) ? [] : [...definitionsIn(each, name)]));
  if (resources.length > 0) parts.push(operatorPart(resources, name, cluster));
  if (parts.length > 0 || documents.length !== 1) return parts;
  return documents.map(({ value, line }) => ({ document: value, line }));
}

/** `kubectl get` wraps several resources in a list. */
function listItems(document: Located): Located[] {
  const { value } = document;
  if (!isFields(value)) return [];
  if (!String(value.kind).endsWith("List") || !Array.isArray(value.items)) return [document];
  return value.items.map((_, i) => child(child(document, "items"), i));
}

function* definitionsIn(located: Located, name: string, key = "", above: unknown[] = []): Iterable<Part> {
  const { value, line } = located;
  if (typeof value === "string") yield* embeddedJson(located, value, name, key);
  // An alias can refer to a value that contains it.
  if (typeof value !== "object" || value === null || above.includes(value)) return;
  if (isDefinitions(value)) {
    yield { document: value, line };
    return;
  }
  const encoded = isFields(value) && (value.kind === "Secret" ? "data" : value.kind === "ConfigMap" && "binaryData");
  for (const each of Array.isArray(value) ? value.keys() : Object.keys(value)) {
    const next = child(located, each);
    if (each !== encoded || !isFields(next.value)) {
      yield* definitionsIn(next, name, String(each), [...above, value]);
      continue;
    }
    for (const [file, content] of Object.entries(next.value)) {
      const text = Buffer.from(String(content), "base64").toString();
      yield* embeddedJson({ ...child(next, file), isLiteralBlock: () => false }, text, name, file);
    }
  }
}

function* embeddedJson({ line, isLiteralBlock }: Located, text: string, name: string, key: string): Iterable<Part> {
  if (!/^\s*\{/.test(text) || !/"(rabbit(mq)?_version|vhosts|queues|exchanges|bindings|policies|users)"/.test(text))
    return;
  const [start, isBlock] = [line([]), isLiteralBlock([])];
  const fileLine = (own: number): number => (isBlock ? start + own : start);
  let parsed;
  try {
    parsed = parseJson(text, name, (own) => String(fileLine(own)));
  } catch (error) {
    // Another program's file may be JSON with comments.
    if (/definition/i.test(key) || /"(vhosts?|rabbit_version|auto_delete|destination_type)"/.test(text)) throw error;
    return;
  }
  const isNamedSo = /definitions?\.json$/i.test(key) && isFields(parsed) && ("queues" in parsed || "vhosts" in parsed);
  if (isNamedSo || isDefinitions(parsed)) yield jsonPart(text, parsed, fileLine);
}

function isDefinitions(value: unknown): boolean {
  if (!isFields(value)) return false;
  if ("rabbit_version" in value) return true;
  return Object.entries(SIGNATURES).some(([section, fits]) => {
    const items = value[section];
    return Array.isArray(items) && items.some((item) => isFields(item) && fits(item));
  });
}
