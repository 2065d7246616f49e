import type * as k8s from "@pulumi/kubernetes";
import * as pulumi from "@pulumi/pulumi";
import { z } from "zod";
import { parseOrExplain } from "../../../topology/problems.ts";
import type { Address } from "../../base/environment.ts";
import type { RedisIsolation, Rotated } from "../../base/target.ts";
import { mysqlAddress, mysqlManifests, type MysqlSecrets, redactedMysql } from "./mysql/manifests.ts";
import {
  managementAddress,
  rabbitmqAddresses,
  rabbitmqManifests,
  type RabbitmqSecrets,
  REDACTED_RABBITMQ,
} from "./rabbitmq/manifests.ts";
import { redactedRedis, redisManifests, redisMembers, type RedisSecrets } from "./redis/manifests.ts";
import { createAll, type Upgrades } from "./resources.ts";
import { mysqlSchema, type Placement, placementSchema, rabbitmqSchema, redisSchema } from "./settings.ts";

interface Args<Schema extends z.ZodType> {
  /** As in `oncemq:kubernetes`. The namespace must exist. */
  placement: z.input<typeof placementSchema>;
  settings?: z.input<Schema>;
}

interface Administrator {
  user: string;
  password: pulumi.Input<string>;
}

export interface RabbitmqClusterArgs extends Args<typeof rabbitmqSchema> {
  /** Neither this nor the cookie can change later. */
  administrator: Administrator;
  cookie: pulumi.Input<string>;
  /** @internal Only a stack can reach its brokers, which an upgrade needs. */
  upgrades?: Upgrades;
}

export interface RedisGroupArgs extends Args<typeof redisSchema> {
  /** Neither password can change later, except by moving both to `isolation.shared`. */
  password: pulumi.Input<string>;
  sentinelPassword: pulumi.Input<string>;
  /** A user for each app. `password` and `sentinelPassword` are then the administrator's alone. */
  isolation?: RedisIsolation<pulumi.Input<string>>;
}

export interface MysqlServerArgs extends Args<typeof mysqlSchema> {
  /** It cannot change later. */
  administrator: Administrator;
  /** Each app's password. An app gets a database, a user and the inbox table. A removed app loses only its user. */
  apps?: Record<string, pulumi.Input<string>>;
  /** The apps whose database also gets the outbox tables. */
  outboxes?: string[];
  /** The apps whose credentials have been rotated. Their passwords in `apps` are not used. */
  rotated?: Record<string, Rotated<pulumi.Input<string>>>;
}

/** A RabbitMQ cluster with a deduplication plugin. `name` begins the name of each of its objects. */
export class RabbitmqCluster extends pulumi.ComponentResource {
  /** AMQP, one address a node. Like the other components' addresses, they work inside the cluster. */
  readonly nodes: Address[];
  readonly management: Address;
  /** Its `id` resolves once every pod is ready. */
  readonly statefulSet: k8s.apps.v1.StatefulSet;

  constructor(name: string, args: RabbitmqClusterArgs, opts?: pulumi.ComponentResourceOptions) {
    const { placement, settings } = validate(name, args, rabbitmqSchema);
    super("oncemq:kubernetes:RabbitmqCluster", name, {}, opts);
    const real: pulumi.Output<RabbitmqSecrets> = pulumi.output({
      administrator: args.administrator,
      cookie: args.cookie,
    });
    this.statefulSet = createAll(
      this,
      (secrets) => rabbitmqManifests(name, placement, settings, secrets),
      {
        real,
        redacted: REDACTED_RABBITMQ,
      },
      args.upgrades,
    );
    this.nodes = rabbitmqAddresses(name, placement, settings);
    this.management = managementAddress(name, placement);
    this.registerOutputs();
  }
}

/** A Redis primary, two replicas and three Sentinels, which know the group as "oncemq". */
export class RedisGroup extends pulumi.ComponentResource {
  readonly sentinels: Address[];

  constructor(name: string, args: RedisGroupArgs, opts?: pulumi.ComponentResourceOptions) {
    const { placement, settings } = validate(name, args, redisSchema);
    super("oncemq:kubernetes:RedisGroup", name, {}, opts);
    const { password, sentinelPassword, isolation } = args;
    const real: pulumi.Output<RedisSecrets> = pulumi.output({ password, sentinelPassword, isolation });
    createAll(this, (secrets) => redisManifests(name, placement, settings, secrets), {
      real,
      redacted: redactedRedis(isolation?.acceptShared),
    });
    this.sentinels = redisMembers(name, "sentinel", placement).map(({ host, port }) => ({ host, port }));
    this.registerOutputs();
  }
}

/** One MySQL server, with a database for each app. */
export class MysqlServer extends pulumi.ComponentResource {
  readonly address: Address;

  constructor(name: string, args: MysqlServerArgs, opts?: pulumi.ComponentResourceOptions) {
    const { administrator, apps = {}, outboxes = [], rotated = {} } = args;
    const { placement, settings } = validate(name, args, mysqlSchema);
    if (Object.hasOwn(apps, administrator.user)) {
      throw new pulumi.RunError(`The app "${administrator.user}" of ${name} has the administrator's name. Rename it.`);
    }
    const unknown = outboxes.find((app) => !Object.hasOwn(apps, app));
    if (unknown !== undefined)
      throw new pulumi.RunError(`The outboxes of ${name} name "${unknown}", which is not among its apps.`);
    super("oncemq:kubernetes:MysqlServer", name, {}, opts);
    const real: pulumi.Output<MysqlSecrets> = pulumi.output({ administrator, apps, rotated });
    createAll(this, (secrets) => mysqlManifests(name, placement, settings, secrets, outboxes), {
      real,
      redacted: redactedMysql(Object.keys(apps)),
    });
    this.address = mysqlAddress(name, placement);
    this.registerOutputs();
  }
}

/** Leaves room for the longest suffix in the 52 characters that a StatefulSet's name may have. */
const componentName = z
  .string()
  .regex(/^[a-z]([a-z0-9-]{0,38}[a-z0-9])?$/, 'Must be 1 to 40 of a-z, 0-9 and "-", starting with a letter');

function validate<Schema extends z.ZodType>(
  name: string,
  { placement, settings }: Args<Schema>,
  schema: Schema,
): { placement: Placement; settings: z.output<Schema> } {
  return {
    ...parseOrExplain(z.object({ name: componentName, placement: placementSchema }), { name, placement }, `"${name}"`),
    settings: parseOrExplain(schema, settings ?? {}, `settings of "${name}"`),
  };
}
