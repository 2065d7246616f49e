import { afterAll } from "vitest";
import { api } from "../../../../infra/clients/management.ts";
import { compile, type Topology } from "../../../../topology/index.ts";
import { declare } from "../../../support/declare.ts";
import { uniqueName } from "../../../support/servers.ts";
import type { openStack } from "./stack.ts";

/** Declares a topology, and a user for each app with no more than its permissions. Call it at the top level. */
export async function deployApps({ broker, vhost, use }: Awaited<ReturnType<typeof openStack>>, given: Topology) {
  const { management } = broker;
  const topology = { ...given, vhost };
  const objects = compile(topology);
  const password = uniqueName();
  await declare(management, objects);
  for (const { user, configure, write, read } of objects.permissions!) {
    await management.put(api`users/${user}`, { password, tags: "" });
    await management.put(api`permissions/${vhost}/${user}`, { configure, write, read });
    afterAll(async () => void (await management.delete(api`users/${user}`)));
  }
  return { topology, envOf: (app: string) => use(topology, app, { user: `${vhost}.${app}`, password }).env };
}
