import * as pulumi from "@pulumi/pulumi";
import { entry } from "../../consumer-kit/core/manifest.ts";
import type { Permission } from "../../topology/broker-objects.ts";
import { appUser } from "../../topology/names.ts";
import type { Topology } from "../../topology/schema.ts";
import { generationOf, livePasswords, rabbitmqUser, refuseRollback } from "../base/credentials.ts";
import type { Rotated } from "../base/target.ts";
import { failForUser } from "./enforce.ts";

type Password = pulumi.Input<string>;

interface Args {
  topology: Topology;
  passwords?: Record<string, Password>;
  rotated?: Record<string, Rotated<Password>>;
}

/** The apps' users on the broker: one for each app, and two during its rotation. */
export class BrokerUsers {
  readonly all: { app: string; generation: number; name: string; password: Password }[];
  readonly #vhost: string;

  constructor(component: string, { topology: { vhost, apps }, passwords = {}, rotated = {} }: Args) {
    this.#vhost = vhost;
    this.all = Object.keys(apps).flatMap((app) => {
      const { password = entry(passwords, app), ...rotation } = entry(rotated, app) ?? { generation: 1 };
      if (password === undefined)
        throw new pulumi.RunError(`Topology "${component}" has no password for the app "${app}".`);
      return livePasswords({ ...rotation, password }).map(([generation, password]) => ({
        app,
        generation,
        name: rabbitmqUser(vhost, app, generation),
        password,
      }));
    });
  }

  /** Gives each user its app's permissions. */
  permissions(compiled: Permission[]): Permission[] {
    return compiled.flatMap((permission) =>
      this.all
        .filter(({ app }) => appUser(this.#vhost, app) === permission.user)
        .map(({ name }) => ({ ...permission, user: name })),
    );
  }

  /** Fails the update if it comes from a checkout whose settings are older than a rotation. */
  refuseRollback(deployedUsers: string[]): void {
    for (const app of new Set(this.all.map((user) => user.app))) {
      const wanted = this.all.flatMap((user) => (user.app === app ? user.generation : []));
      try {
        refuseRollback(
          app,
          wanted,
          deployedUsers.flatMap((user) => generationOf(user, this.#vhost, app) ?? []),
        );
      } catch (error) {
        failForUser(error as Error);
      }
    }
  }
}
