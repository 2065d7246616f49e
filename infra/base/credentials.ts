/** Which users an app has on the servers. Their names are stored there and in Pulumi state. */
import { hash } from "node:crypto";
import { z } from "zod";
import { entry } from "../../consumer-kit/core/manifest.ts";
import { appUser } from "../../topology/names.ts";
import type { Rotated } from "./target.ts";

const MAX_GENERATION = 9999;
const MAX_MYSQL_USER = 32;

const rotationSchema = z.strictObject({
  /** The credentials that the app is given. Each generation has users of its own, so a server shows who uses which. */
  generation: z.int().min(2).max(MAX_GENERATION),
  /** The generation before it still works. */
  keepPrevious: z.boolean().default(false),
});

export type Rotation = z.output<typeof rotationSchema>;

export const credentialSettings = {
  /** Whether the apps share one Redis password, or each has a user. With "mixed" both work. */
  redisAccess: z.enum(["shared", "mixed", "per-app"]).default("shared"),
  /** Written by `oncemq rotate`. */
  rotations: z.record(z.string(), rotationSchema).default({}),
};

export type CredentialSettings = z.output<z.ZodObject<typeof credentialSettings>>;

export function rotationOf(rotations: CredentialSettings["rotations"], app: string): Rotation {
  return entry(rotations, app) ?? { generation: 1, keepPrevious: false };
}

/** The generations that work, oldest first. */
export function liveGenerations({ generation, keepPrevious }: Rotation): number[] {
  return keepPrevious ? [generation - 1, generation] : [generation];
}

/** This generation and all before it. */
export function generationsUpTo(last: number): number[] {
  return Array.from({ length: last }, (_, index) => index + 1);
}

/** The generations that work, with their passwords. */
export function livePasswords<Password>({
  generation,
  password,
  previousPassword,
}: Rotated<Password>): [number, Password][] {
  const current: [number, Password] = [generation, password];
  return previousPassword === undefined ? [current] : [[generation - 1, previousPassword], current];
}

/** An app's name has no dot and starts with a letter, so this is never another app's name. */
export const withGeneration = (name: string, generation: number): string =>
  generation === 1 ? name : `${name}.${generation}`;

export const rabbitmqUser = (vhost: string, app: string, generation: number): string =>
  withGeneration(appUser(vhost, app), generation);

/** The generation of one of this app's RabbitMQ users. Undefined for any other user. */
export function generationOf(user: string, vhost: string, app: string): number | undefined {
  const generation = Number(/\.(\d+)$/.exec(user)?.[1] ?? 1);
  return user === rabbitmqUser(vhost, app, generation) ? generation : undefined;
}

/** The prefix keeps an app that is called "default" apart from Redis's own user. */
export const redisUser = (app: string, generation: number): string => withGeneration(`app.${app}`, generation);

export function mysqlUser(app: string, generation: number): string {
  const user = withGeneration(app, generation);
  if (user.length <= MAX_MYSQL_USER) return user;
  return withGeneration(`${app.slice(0, 18)}.${hash("sha256", app).slice(0, 8)}`, generation);
}

/** Throws if the `wanted` generations would end credentials that are newer than it knows of, or bring back ones that were ended. */
export function refuseRollback(app: string, wanted: number[], deployed: number[]): void {
  const newest = Math.max(0, ...deployed);
  const revives = wanted.some((each) => each < newest && !deployed.includes(each));
  if (Math.max(...wanted) >= newest && !revives) return;
  const current = JSON.stringify({ generation: newest, keepPrevious: deployed.includes(newest - 1) });
  throw new Error(
    `The credentials of the app "${app}" have been rotated further than the stack's settings say. ` +
      `Fetch the settings file that "oncemq rotate" changed, or set "${app}" in oncemq:rotations to ${current}.`,
  );
}
