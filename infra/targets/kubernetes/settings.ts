import { z } from "zod";
import { pluginSettings } from "../../plugins/choose.ts";
import { DEFAULT_REGISTRY } from "./images.ts";
import { bytes, cores } from "./quantity.ts";

const namespaceName = z
  .string()
  .regex(/^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/, 'Must be 1 to 63 of a-z, 0-9 and "-", with no "-" at either end');

const objectName = z.string().regex(/^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$/, "Must be a Kubernetes object's name");
const labelKey = z.string().regex(/^([a-z0-9.-]+\/)?[a-z0-9]([\w.-]{0,61}[a-z0-9])?$/i, "Must be a label's key");
// `pulumi config set --path` stores true and 1 as a boolean and a number.
const labelValue = z
  .union([z.string(), z.boolean(), z.int()])
  .transform(String)
  .pipe(z.string().regex(/^([a-z0-9]([\w.-]{0,61}[a-z0-9])?)?$/i, "Must be a label's value"));

const toleration = z
  .strictObject({
    key: labelKey.optional(),
    operator: z.enum(["Equal", "Exists"]).optional(),
    value: labelValue.optional(),
    effect: z.enum(["NoSchedule", "PreferNoSchedule", "NoExecute"]).optional(),
    tolerationSeconds: z.int().optional(),
  })
  .refine((t) => t.operator !== "Exists" || !t.value, 'The operator "Exists" takes no value')
  .refine((t) => t.operator === "Exists" || t.key, 'Needs a key, unless the operator is "Exists"')
  .refine((t) => t.tolerationSeconds === undefined || t.effect === "NoExecute", 'Only "NoExecute" takes a time');

/** Where and how pods run: the settings that all parts share. */
export const placementSchema = z.strictObject({
  namespace: namespaceName,
  /** The default is the cluster's default class. */
  storageClass: objectName.optional(),
  /** Goes before the names of the official images. */
  registry: z
    .string()
    .regex(/^[a-z0-9][a-z0-9.-]*(:\d+)?(\/[a-z0-9][a-z0-9._-]*)*$/, 'Must be like "mirror.example.com/library"')
    .default(DEFAULT_REGISTRY),
  pullSecrets: z.array(objectName).default([]),
  nodeSelector: z.record(labelKey, labelValue).default({}),
  tolerations: z.array(toleration).default([]),
  /** With "require", a pod stays pending rather than share a node with one of its peers. */
  spread: z.enum(["prefer", "require"]).default("prefer"),
  /** Leaves the pods' user and group to the platform, as OpenShift requires. */
  assignedUser: z.boolean().default(false),
  /** The namespaces that the network policies admit, to each kind of port. */
  allow: z
    .strictObject({
      /** Besides the servers' own namespace, and those that apps name. */
      clients: z.array(namespaceName).default([]),
      management: z.array(namespaceName).default([]),
      metrics: z.array(namespaceName).default(["monitoring"]),
    })
    .prefault({}),
});

/** What a stack adds to `placementSchema` in `oncemq:kubernetes`. */
export const clusterSchema = placementSchema.extend({
  /** Creates missing namespaces, and enforces Pod Security `restricted` in the servers' own. */
  manageNamespaces: z.boolean().default(true),
  /** Lets an update restart a group that is short of a pod, although that can cost it its majority. */
  restartWhileDegraded: z.boolean().default(false),
  /** The first of the loopback ports that are forwarded to the pods. The default follows from the stack's name. */
  forwardPort: z.int().min(1024).max(65_500).optional(),
  /** Where Pulumi reaches RabbitMQ's management API, instead of through the port-forward. */
  managementUrl: z
    .url({ protocol: /^https?$/, error: "Must be an http or https URL" })
    .refine((url) => !/^[^/]*\/\/[^/]*@/.test(url), "Must not hold a user or password: the stack's own are used")
    .transform((url) => url.replace(/\/+$/, ""))
    .optional(),
});

const size = (minimum: string): z.ZodString =>
  z
    .string('Must be a size such as "512Mi" or "2Gi"')
    .refine((text) => bytes(text) > 0, { error: 'Must be a size such as "512Mi" or "2Gi"', abort: true })
    .refine((text) => bytes(text) >= bytes(minimum), `Must be at least ${minimum}`);

const cpu = z
  .union([z.string(), z.number()])
  .transform(String)
  .refine((text) => cores(text) >= 0.001, 'Must be a number of cores such as 2 or "500m"');

export interface Sizes {
  cpu: string;
  cpuLimit: string;
  memory: string;
}

// eslint-disable-next-line @typescript-eslint/explicit-function-return-type -- The schema's type is what is inferred.
const server = (defaults: Sizes & { storage: string }, minimumMemory: string) =>
  z
    .strictObject({
      /** A whole image reference, to which `registry` does not apply. */
      image: z
        .string()
        .regex(/^[a-z0-9][\w.:/@-]*$/, "Must be an image reference")
        .optional(),
      /** What each pod requests. */
      cpu: cpu.default(defaults.cpu),
      cpuLimit: cpu.default(defaults.cpuLimit),
      /** Both request and limit. The server's own limits follow from it. */
      memory: size(minimumMemory).default(defaults.memory),
      /** The size of each pod's volume. */
      storage: size("1Gi").default(defaults.storage),
    })
    .refine(({ cpu, cpuLimit }) => !(cores(cpu) > cores(cpuLimit)), {
      path: ["cpu"],
      error: "Must not be more than cpuLimit. Raise that too",
    });

export const rabbitmqSchema = server({ cpu: "500m", cpuLimit: "2", memory: "2Gi", storage: "10Gi" }, "512Mi")
  .safeExtend({
    ...pluginSettings,
    nodes: z.int().min(1).max(7).default(3),
    /** `image` has the plugin in /opt/rabbitmq/plugins already, so nothing is downloaded or compiled. */
    pluginInImage: z.boolean().default(false),
    /** RabbitMQ's version in `image`, when its tag does not begin with it. */
    version: z.string().optional(),
    /** Further keys of rabbitmq.conf. They are kept in a ConfigMap, so they must not be secret. */
    config: z.record(z.string(), z.union([z.string(), z.number(), z.boolean()])).default({}),
  })
  .refine(({ pluginInImage, image }) => !pluginInImage || image, {
    path: ["pluginInImage"],
    error: "Needs `image`, as the official image holds no deduplication plugin",
  })
  .refine(({ community }) => !community?.path, {
    path: ["community", "path"],
    error: "Pods cannot read this machine's files. Use `community.mirror`, or `image` with `pluginInImage`",
  });

export const redisSchema = server({ cpu: "100m", cpuLimit: "1", memory: "512Mi", storage: "2Gi" }, "128Mi");
export const mysqlSchema = server({ cpu: "250m", cpuLimit: "2", memory: "1Gi", storage: "10Gi" }, "768Mi");

export type Placement = z.output<typeof placementSchema>;
export type RabbitmqSettings = z.output<typeof rabbitmqSchema>;
export type RedisSettings = z.output<typeof redisSchema>;
export type MysqlSettings = z.output<typeof mysqlSchema>;
