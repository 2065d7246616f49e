/**
 * Under the `Parallel` policy, a rollout stops the next pod even while a pod with a lower ordinal is down. So a pod
 * that is told to stop keeps serving until all its peers serve.
 */
import type { types } from "@pulumi/kubernetes";
import type { Address } from "../../base/environment.ts";
import { type Group, hostName, type KubernetesObject, service } from "./objects.ts";

/** The longest wait for a peer. It also bounds how long a frozen server can hold up its pod's deletion. */
export const GRACE_SECONDS = 3600;

/**
 * A pod does not wait if its own server is down. Nor does it when the Service lists no pod that is ready and staying:
 * then the whole group is being deleted, or has lost its majority already.
 */
const SCRIPT = `
port=$1 staying=$2 hosts=$3
serve() { for host; do timeout 3 bash -c '</dev/tcp/$0/$1' "$host" "$port" 2>/dev/null || return; done; }
while serve 127.0.0.1 && ! serve $hosts && getent hosts "$staying" >/dev/null; do sleep 2; done
`;

/** The Service that the hook needs, and the hook. `then` is a shell command that runs after the wait. */
export function waitForPeers(
  group: Group,
  members: Address[],
  then = "",
): { service: KubernetesObject; lifecycle: types.input.core.v1.Lifecycle } {
  const name = `${group.name}-ready`;
  const { port } = members[0] as Address;
  const args = [String(port), hostName(name, group.placement), members.map(({ host }) => host).join(" ")];
  return {
    service: service(group, name, { [group.server]: port }, { clusterIP: "None" }),
    lifecycle: { preStop: { exec: { command: ["bash", "-c", SCRIPT + then, "wait-for-peers", ...args] } } },
  };
}
