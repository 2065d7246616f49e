import { existsSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter } from "node:path";
import { KubeConfig } from "@kubernetes/client-node";
import type { ClusterChoice } from "./forward/plan.ts";

/** The cluster and the credentials that kubectl and Pulumi's provider would use. */
export function loadKubeconfig({ kubeconfig, context, cluster }: ClusterChoice): KubeConfig {
  const config = new KubeConfig();
  const path = kubeconfig?.replace(/^~(?=\/)/, homedir);
  try {
    if (path && existsSync(path)) config.loadFromFile(path);
    else if (path) config.loadFromString(path);
    else if (process.env.KUBECONFIG) config.loadFromOptions(merged(process.env.KUBECONFIG.split(delimiter)));
    else config.loadFromDefault();
  } catch (error) {
    // eslint-disable-next-line preserve-caught-error -- A YAML error goes on to quote the file, credentials and all.
    throw new Error(`Cannot read the kubeconfig: ${(error as Error).message.split("\n")[0]}`);
  }
  if (context) config.setCurrentContext(context);
  if (cluster) config.contexts = config.contexts.map((each) => ({ ...each, cluster }));
  return config;
}

/**
 * kubectl skips a missing file, and the first file to set a value wins. The client's own merge takes the last current
 * context, which can be another cluster's, and throws on a repeated name.
 */
function merged(paths: string[]): Pick<KubeConfig, "clusters" | "users" | "contexts" | "currentContext"> {
  const files = paths
    .filter((path) => existsSync(path) && statSync(path).size > 0)
    .map((path) => {
      const file = new KubeConfig();
      file.loadFromFile(path);
      return file;
    });
  // The client looks a name up from the start of each list.
  return {
    clusters: files.flatMap(({ clusters }) => clusters),
    users: files.flatMap(({ users }) => users),
    contexts: files.flatMap(({ contexts }) => contexts),
    currentContext: files.find(({ currentContext }) => currentContext)?.currentContext ?? "",
  };
}
