import * as k8s from "@pulumi/kubernetes";
import * as pulumi from "@pulumi/pulumi";
import { failForUser } from "../../pulumi/enforce.ts";
import { FIXED_ANNOTATION, type KubernetesObject, type Secret } from "./objects.ts";

const FIXED_PATHS = ["data", `metadata.annotations["${FIXED_ANNOTATION}"]`, "metadata.namespace"];

/** Lets some of the settings that a server was created with change after all. */
export interface Upgrades {
  /** The values that a later update may leave. */
  from: Record<string, unknown>;
  /** The server's other objects wait for it. */
  prepare(createdWith: Record<string, unknown>): pulumi.Output<void>;
}

/**
 * Creates what `build` describes, and returns the last StatefulSet. `build` is called with placeholder secrets,
 * which a preview may not know. Only Secrets' data and a Job's spec come from a second call, with the real ones.
 */
export function createAll<Secrets>(
  parent: pulumi.ComponentResource,
  build: (secrets: Secrets) => KubernetesObject[],
  secrets: { real: pulumi.Output<Secrets>; redacted: Secrets },
  upgrades?: Upgrades,
): k8s.apps.v1.StatefulSet {
  const objects = build(secrets.redacted);
  const real = pulumi.secret(secrets.real.apply(build)) as pulumi.Output<KubernetesObject[]>;
  const supporting: pulumi.Resource[] = [];
  const sets: k8s.apps.v1.StatefulSet[] = [];
  let unchanged: pulumi.Input<pulumi.Resource[]> = [];

  for (const [index, object] of objects.entries()) {
    const { name } = object.metadata;
    const opts = { parent, dependsOn: unchanged };
    const actual = <T>(): pulumi.Output<T> => real.apply((all) => all[index] as T);
    const after = (resources: pulumi.Resource[]): pulumi.CustomResourceOptions => ({
      parent,
      dependsOn: pulumi.output(unchanged).apply(() => resources),
    });
    switch (object.kind) {
      case "Secret": {
        const isFixed = object.metadata.annotations?.[FIXED_ANNOTATION] !== undefined;
        const secret = createSecret(object, actual<Secret>().stringData, {
          ...opts,
          ...(isFixed && { ignoreChanges: FIXED_PATHS }),
        });
        if (isFixed) unchanged = refuseChanges(secret, actual<Secret>(), upgrades);
        supporting.push(secret);
        break;
      }
      case "ConfigMap":
        supporting.push(new k8s.core.v1.ConfigMap(name, object, opts));
        break;
      case "Service":
        supporting.push(new k8s.core.v1.Service(name, object, opts));
        break;
      case "PodDisruptionBudget":
        supporting.push(new k8s.policy.v1.PodDisruptionBudget(name, object, opts));
        break;
      case "NetworkPolicy":
        supporting.push(new k8s.networking.v1.NetworkPolicy(name, object, opts));
        break;
      case "StatefulSet":
        // Each waits for the one before, so that Redis and its Sentinels never restart at the same time.
        sets.push(new k8s.apps.v1.StatefulSet(name, object, { ...after([...supporting, ...sets]), ...SLOW }));
        break;
      case "Job": {
        const annotations = actual<{ spec: k8s.types.output.batch.v1.JobSpec }>().spec.template.metadata.annotations;
        const template = {
          ...(object.spec.template as object),
          metadata: { ...templateMetadata(object), annotations },
        };
        const job = { ...object, spec: { ...object.spec, template } };
        // A StatefulSet that is listed after a Job waits for it.
        supporting.push(new k8s.batch.v1.Job(name, job, after([...supporting, ...sets])));
        break;
      }
    }
  }
  return sets.at(-1) as k8s.apps.v1.StatefulSet;
}

/** Three brokers that restart in turn can take longer than the provider's ten minutes. */
const SLOW = { customTimeouts: { update: "20m" } };

function templateMetadata(job: Extract<KubernetesObject, { kind: "Job" }>): object {
  return (job.spec.template as { metadata: object }).metadata;
}

/** Sets `data`, because the provider stores a Secret that way and `ignoreChanges` would not match `stringData`. */
export function createSecret(
  { metadata }: Pick<Secret, "metadata">,
  values: pulumi.Output<Record<string, string>>,
  opts: pulumi.CustomResourceOptions,
  name = metadata.name,
): k8s.core.v1.Secret {
  return new k8s.core.v1.Secret(name, { metadata, data: values.apply(encode) }, opts);
}

function encode(values: Record<string, string>): Record<string, string> {
  return Object.fromEntries(Object.entries(values).map(([key, text]) => [key, Buffer.from(text).toString("base64")]));
}

/** The Secret ignores changes, so its outputs tell what the server was created with. */
function refuseChanges(
  stored: k8s.core.v1.Secret,
  wanted: pulumi.Output<Secret>,
  upgrades?: Upgrades,
): pulumi.Output<pulumi.Resource[]> {
  const createdWith = pulumi
    .all([stored.metadata, stored.data, wanted])
    .apply(([metadata, data, { stringData, ...secret }]) => {
      const [before = {}, after = {}] = [metadata, secret.metadata].map(
        ({ annotations }) => JSON.parse(annotations?.[FIXED_ANNOTATION] ?? "{}") as Record<string, unknown>,
      );
      const server = secret.metadata.labels?.["app.kubernetes.io/instance"];
      const setting = Object.keys(before).find(
        (key) => before[key] !== after[key] && before[key] !== upgrades?.from[key],
      );
      if (setting !== undefined) {
        const [was, is] = [before, after].map((values) => JSON.stringify(values[setting]).replace(/^null$/, "unset"));
        failForUser(
          new Error(
            `${server} was created with ${setting} ${was}, which cannot change to ${is}: its volumes cannot be moved or changed to match. ` +
              "Put the setting back. To start over, destroy the stack and delete its PersistentVolumeClaims.",
          ),
        );
      }
      const password = Object.entries(encode(stringData)).find(([key, value]) => key in data && data[key] !== value);
      if (password) {
        failForUser(
          new Error(
            `"${password[0]}" of ${metadata.name} cannot be changed: the running servers would keep the old one, and lock ` +
              "Pulumi or each other out. Put it back as it was.",
          ),
        );
      }
      return before;
    });
  return createdWith.apply((before) => upgrades?.prepare(before)).apply(() => [stored]);
}
