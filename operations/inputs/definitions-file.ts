import { createHash } from "node:crypto";
import { bindingName, type Subject, subjectKey } from "../../policies/finding.ts";
import { WELL_KNOWN_PASSWORDS } from "../../policies/rules/stack.ts";
import { type Definitions, DefinitionsError, readDefinitions } from "../../topology/definitions.ts";
import { InputError } from "./input-error.ts";
import { parseJson, sectionLines } from "./json.ts";
import type { Source } from "./source.ts";
import { readText } from "./text.ts";

export async function readDefinitionsFile(path: string, name: string, vhost?: string): Promise<Source> {
  const text = await readText(path);
  try {
    const definitions = readDefinitions(parseJson(text, name), vhost);
    return {
      ...definitionsSource(definitions),
      ...(path !== "-" && { file: path }),
      lines: () => lineFinder(definitions, text),
    };
  } catch (error) {
    if (!(error instanceof DefinitionsError)) throw error;
    const line = sectionLines(text).get(error.path.slice(0, 2).join("/")) ?? 1;
    throw new InputError(`${name}:${line}: ${error.message}`, { cause: error });
  }
}

export function definitionsSource(definitions: Definitions): Source {
  const { objects, operatorPolicies, version, users } = definitions;
  const credentials = users.map((user) => ({ server: "RabbitMQ", user: user.name, password: wellKnownPassword(user) }));
  return { definitions, input: { objects, operatorPolicies, broker: { version }, stack: { credentials } } };
}

/** RabbitMQ stores four bytes of salt, and then the digest of the salt and the password. */
function wellKnownPassword(user: Definitions["users"][number]): string | undefined {
  const { name, password, password_hash, hashing_algorithm } = user;
  if (typeof password === "string") return password;
  const algorithm = /(md5|sha512)$/.exec(hashing_algorithm ?? "")?.[0] ?? "sha256";
  const stored = Buffer.from(password_hash ?? "", "base64");
  return [name, ...WELL_KNOWN_PASSWORDS].find((candidate) =>
    createHash(algorithm).update(stored.subarray(0, 4)).update(candidate).digest().equals(stored.subarray(4)),
  );
}

function lineFinder({ objects, users }: Definitions, text: string): (subject: Subject) => number | undefined {
  const lines = sectionLines(text);
  const found = new Map<string, number | undefined>();
  const index = (section: string, kind: Subject["kind"], items: Omit<Subject, "kind">[]): void => {
    items.forEach(({ vhost, name }, i) => found.set(subjectKey({ kind, vhost, name }), lines.get(`${section}/${i}`)));
  };
  index("queues", "queue", objects.queues);
  index("exchanges", "exchange", objects.exchanges);
  index("policies", "policy", objects.policies);
  const bindings = objects.bindings.map((binding) => ({ vhost: binding.vhost, name: bindingName(binding) }));
  index("bindings", "binding", bindings);
  const logins = users.map(({ name }) => ({ vhost: "", name: `RabbitMQ user ${name}` }));
  index("users", "stack", logins);
  return (subject) => found.get(subjectKey(subject));
}
