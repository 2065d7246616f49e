import { scryptSync } from "node:crypto";
import { escape } from "mysql2";
import { entry } from "../../../../consumer-kit/core/manifest.ts";
import { administratorSql, appSql, appUsers, myCnf, rotatedAppSql } from "../../../config/mysql.ts";
import { livePasswords, mysqlUser } from "../../../base/credentials.ts";
import type { Address, Login } from "../../../base/environment.ts";
import type { Rotated } from "../../../base/target.ts";
import { imageOf } from "../images.ts";
import * as objects from "../objects.ts";
import * as pods from "../pods.ts";
import { bytes } from "../quantity.ts";
import type { MysqlSettings, Placement } from "../settings.ts";

const MYSQL_PORT = 3306;
const JOB_SIZES = { cpu: "20m", cpuLimit: "500m", memory: "128Mi" };

/** Marks the users that the Job made, so that it never drops anyone else's. */
const APP_MARK = '{"oncemq": "app"}';

export interface MysqlSecrets {
  administrator: Login;
  /** Each app's password. Its name is also that of its user and its database. */
  apps: Record<string, string>;
  rotated?: Record<string, Rotated>;
}

export function redactedMysql(apps: string[]): MysqlSecrets {
  const administrator = { user: objects.REDACTED, password: objects.REDACTED };
  return { administrator, apps: Object.fromEntries(apps.map((app) => [app, objects.REDACTED])) };
}

export function mysqlAddress(name: string, placement: Placement): Address {
  return { host: objects.hostName(name, placement), port: MYSQL_PORT };
}

export function mysqlManifests(
  name: string,
  placement: Placement,
  settings: MysqlSettings,
  secrets: MysqlSecrets,
  outboxes: string[] = [],
): objects.KubernetesObject[] {
  const group: objects.Group = { name, server: "mysql", placement };
  const image = imageOf("mysql", settings, placement.registry);
  const { storage, memory } = settings;
  // The server needs about half a gibibyte besides its buffer pool.
  const bufferPoolBytes = Math.floor((bytes(memory) - 2 ** 29) / 2);
  const { "start.sh": start = "", "apps.sh": apps = "" } = objects.shippedFiles(
    "infra/targets/kubernetes/mysql/scripts",
  );
  const files = { "my.cnf": myCnf({ bind: "0.0.0.0", port: MYSQL_PORT, bufferPoolBytes }), "start.sh": start };
  const credentials = objects.credentials(group, { ...secrets.administrator }, { storage });

  // This succeeds on "access denied" too, which only a server that takes connections can say.
  const ping = { exec: { command: ["mysqladmin", "--socket=/tmp/mysql.sock", "ping"] }, timeoutSeconds: 10 };
  const server = pods.container(
    settings,
    { [pods.CONFIG_PATH]: "config", [pods.SECRET_PATH]: "secret", "/var/lib/mysql": "data" },
    {
      name: "mysql",
      image,
      command: ["bash", `${pods.CONFIG_PATH}/start.sh`],
      ports: { mysql: MYSQL_PORT },
      // Crash recovery may take long, and starts over when it is interrupted.
      startupProbe: { ...ping, periodSeconds: 5, failureThreshold: 720 },
      readinessProbe: { ...ping, periodSeconds: 10 },
      livenessProbe: { ...ping, periodSeconds: 30, failureThreshold: 6 },
    },
  );

  return [
    credentials,
    objects.secret(group, `${name}-config`, { "administrator.sql": script(administratorSql(secrets.administrator)) }),
    objects.configMap(group, name, { ...files, "apps.sh": apps }),
    objects.service(group, name, { mysql: MYSQL_PORT }),
    objects.disruptionBudget(group),
    objects.networkPolicy(group, [], [{ port: MYSQL_PORT, namespaces: objects.clientNamespaces(placement) }]),
    pods.statefulSet(group, {
      replicas: 1,
      storage,
      annotations: pods.checksum(files),
      pod: {
        terminationGracePeriodSeconds: 120,
        containers: [server],
        volumes: [pods.configVolume(name), pods.secretVolume(`${name}-config`)],
      },
    }),
    ...appsJob(group, image, secrets, outboxes),
  ];
}

/** Runs again whenever its SQL changes, which is how a later app, outbox or password reaches the server. */
function appsJob(
  server: objects.Group,
  image: string,
  secrets: MysqlSecrets,
  outboxes: string[],
): objects.KubernetesObject[] {
  const { placement } = server;
  const group: objects.Group = { name: `${server.name}-apps`, server: "mysql-apps", placement };
  const { user, password } = secrets.administrator;
  const files = {
    "client.cnf": `[client]\nuser = ${option(user)}\npassword = ${option(password)}\n`,
    "apps.sql": script(appsSql(secrets, outboxes)),
  };
  // Whoever can list pods sees this, so the hash is one that is slow to guess passwords against.
  const revision = scryptSync(JSON.stringify(files), `${placement.namespace}/${group.name}`, 16).toString("hex");
  const client = pods.container(
    JOB_SIZES,
    { [pods.CONFIG_PATH]: "config", [pods.SECRET_PATH]: "secret" },
    {
      name: "apps",
      image,
      command: ["bash", `${pods.CONFIG_PATH}/apps.sh`],
      env: pods.variables({ MYSQL_HOST: mysqlAddress(server.name, placement).host }),
    },
  );
  return [
    objects.secret(group, group.name, files),
    pods.job(group, revision, {
      containers: [client],
      volumes: [pods.configVolume(server.name), pods.secretVolume(group.name)],
    }),
  ];
}

function appsSql({ apps, rotated = {} }: MysqlSecrets, outboxes: string[]): string[] {
  const names = Object.keys(apps).sort();
  const users = names.flatMap((app) => appUsers(app, entry(rotated, app)?.generation));
  const mark = (user: string): string => `ALTER USER ${escape(user)}@'%' ATTRIBUTE '${APP_MARK}'`;
  return [
    ...names.flatMap((app) => {
      const [rotation, options] = [entry(rotated, app), { outbox: outboxes.includes(app) }];
      if (!rotation) return [...appSql(app, { user: app, password: apps[app] ?? "" }, options), mark(app)];
      const live = livePasswords(rotation).map(([generation]) => mysqlUser(app, generation));
      return [...rotatedAppSql(app, rotation, options), ...live.map(mark)];
    }),
    `SELECT CONCAT('DROP USER ', QUOTE(user), '@', QUOTE(host), ';') FROM information_schema.user_attributes
      WHERE JSON_CONTAINS(attribute, '${APP_MARK}') AND user NOT IN (${escape(["", ...users])})`,
  ];
}

function script(statements: string[]): string {
  return statements.map((statement) => `${statement};\n`).join("");
}

function option(text: string): string {
  return `"${text.replace(/["\\]/g, "\\$&").replaceAll("\n", "\\n").replaceAll("\r", "\\r")}"`;
}
