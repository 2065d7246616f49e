import { createHash } from "node:crypto";
import { WELL_KNOWN_PASSWORDS } from "../../policies/rules/stack.ts";
import type { Definitions } from "../../topology/definitions.ts";
import type { Source } from "./source.ts";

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
