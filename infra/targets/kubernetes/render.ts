import { stringify } from "yaml";
import { z } from "zod";
import { parseOrExplain } from "../../../topology/problems.ts";
import type { Topology } from "../../../topology/schema.ts";
import { credentialSettings } from "../../base/credentials.ts";
import { environment } from "../../base/environment.ts";
import { manifest } from "../../base/manifest.ts";
import { layoutOf, serverManifests } from "./layout.ts";
import { REDACTED } from "./objects.ts";
import { REDACTED_REDIS } from "./redis/manifests.ts";

const HEADER = "# For review. Secrets show their text with the passwords left out, so the API server refuses them.\n";

/** The objects that a stack with these settings creates, as YAML. It needs no cluster, state or passphrase. */
export function render(
  { redisAccess: access, rotations, ...settings }: Record<string, unknown>,
  topology: Topology,
): string {
  const { redisAccess } = parseOrExplain(
    z.object(credentialSettings),
    { redisAccess: access, rotations },
    "stack settings",
  );
  const isolated = redisAccess !== "shared";
  const layout = layoutOf(settings, topology);
  const objects = [
    ...layout.namespaces.map((metadata) => ({ apiVersion: "v1", kind: "Namespace", metadata })),
    ...serverManifests(layout, redisAccess).map((object) => {
      if (object.kind !== "Secret") return object;
      // As `stringData` it could be applied, and would give every server the same known password.
      const { stringData, ...secret } = object;
      return { ...secret, data: stringData };
    }),
    ...Object.values(layout.apps).map((metadata) => ({
      apiVersion: "v1",
      kind: "Secret",
      metadata,
      data: appVariables(topology, isolated),
    })),
  ];
  // Kubernetes reads YAML 1.1, in which an unquoted "no" or "on" is a boolean.
  const options = { version: "1.1", aliasDuplicateObjects: false, lineWidth: 0 } as const;
  return HEADER + objects.map((object) => `---\n${stringify(object, options)}`).join("");
}

function appVariables(topology: Topology, isolated: boolean): Record<string, string> {
  const login = { user: "", password: "" };
  const names = Object.keys(
    environment({
      rabbitmq: { nodes: [], login, vhost: "" },
      redis: { sentinels: [], ...REDACTED_REDIS, ...(isolated && { user: REDACTED }) },
      mysql: { address: { host: "", port: 0 }, login },
      manifest: manifest(topology, undefined),
    }),
  );
  return Object.fromEntries(names.map((name) => [name, REDACTED]));
}
