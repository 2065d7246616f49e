/** A rotation is a change of `oncemq:rotations` and then an `up`, so each half can be run again after an interruption. */
import { basename } from "node:path";
import { entry } from "../../consumer-kit/core/manifest.ts";
import { generationOf, refuseRollback, type Rotation } from "../../infra/base/credentials.ts";
import { declaredObjects, type StackOutputs } from "../../infra/base/outputs.ts";
import { vhostOf } from "../../infra/change/change.ts";
import { groupBy } from "../../policies/collections.ts";
import { settingsFile } from "../stack/engine.ts";
import { up } from "../stack/lifecycle.ts";
import { exclusively } from "../stack/lock.ts";
import type { Stack } from "../stack/stack.ts";
import { amqpUrls } from "../support/clients.ts";
import { table } from "../support/terminal.ts";
import { type Client, clientsOf, endMysqlSessions } from "./clients.ts";
import { readRotation, writeRotation } from "./setting.ts";

/** Gives the app new users beside its old ones. While a rotation is open, it completes that one and starts no other. */
export async function startRotation(stack: Stack, app: string): Promise<string> {
  const outputs = await stack.outputs();
  const { generation, keepPrevious } = rotationState(stack, outputs, app);
  await deploy(stack, app, { generation: keepPrevious ? generation : generation + 1, keepPrevious: true });

  const flag = stackFlag(stack);
  const { REDIS_PASSWORD, REDIS_USERNAME } = entry((await stack.outputs()).apps, app) ?? {};
  return [
    `\nThe app "${app}" has new credentials, and its old ones still work.`,
    ...(keepPrevious ? ["This is the rotation that was already open. Finish it before you start another."] : []),
    ...(REDIS_PASSWORD && !REDIS_USERNAME
      ? ["Its Redis password has not changed, because all apps share it. Set oncemq:redisAccess to give each its own."]
      : []),
    ...commitReminder(stack),
    `Restart it with:   npx oncemq env${flag} --app ${app}`,
    `End the old ones:  npx oncemq rotate${flag} ${app} --finish`,
  ].join("\n");
}

/** Ends the app's old users. If any client may still use them, `confirm` is asked first, and throws to refuse. */
export async function finishRotation(
  stack: Stack,
  app: string,
  confirm: (question: string) => Promise<void>,
): Promise<string> {
  const outputs = await stack.reach();
  const { generation, printed } = rotationState(stack, outputs, app);
  const start = `Run "oncemq rotate${stackFlag(stack)} ${app}" first.`;
  if (generation === 1) throw new Error(`The app "${app}" has no old credentials. ${start}`);
  if (printed < generation) throw new Error(`The app "${app}" has not been given its new credentials yet. ${start}`);

  const vhost = vhostOf(declaredObjects(outputs));
  const { clients, unknown } = await clientsOf(outputs, { vhost, app, generation: generation - 1 });
  if (clients.length > 0) console.log(`Still connected with the old credentials:\n${clientTable(clients)}`);
  for (const reason of unknown) console.log(`A server could not be asked who uses the old credentials: ${reason}`);
  if (clients.length + unknown.length === 0) console.log("No client is connected with the old credentials.");
  else await confirm(`End the old credentials of "${app}", and disconnect their clients?`);

  await deploy(stack, app, { generation, keepPrevious: false });
  if (outputs.servers.mysql) await endMysqlSessions((await stack.reach()).environment, app, generation - 1);
  return [`\nThe old credentials of the app "${app}" no longer work.`, ...commitReminder(stack)].join("\n");
}

function deploy(stack: Stack, app: string, rotation: Rotation): Promise<void> {
  return exclusively(stack, () => {
    writeRotation(settingsFile(stack.name), app, rotation);
    return up(stack);
  });
}

/** The app's setting, and the generation that the last finished `up` gave it. */
function rotationState(stack: Stack, outputs: StackOutputs, app: string): Rotation & { printed: number } {
  const variables = entry(outputs.apps, app);
  if (!variables) {
    throw new Error(`The stack has no app "${app}". It has: ${Object.keys(outputs.apps).join(", ") || "none"}.`);
  }
  const user = decodeURIComponent(new URL(amqpUrls(variables)[0] as string).username);
  const printed = generationOf(user, vhostOf(declaredObjects(outputs)), app) ?? 1;
  const rotation = readRotation(settingsFile(stack.name), app);
  if (rotation.generation < printed) refuseRollback(app, [rotation.generation], [printed - 1, printed]);
  return { ...rotation, printed };
}

function clientTable(clients: Client[]): string {
  const groups = groupBy(clients, ({ server, user, from }) => JSON.stringify([server, user, from]));
  const rows = [...groups].map(([row, { length }]) => [...(JSON.parse(row) as string[]), length]);
  return table([["server", "user", "from", "connections"], ...rows]);
}

const stackFlag = ({ name }: Stack): string => (name === "local" ? "" : ` --stack ${name}`);

const commitReminder = ({ name, target }: Stack): string[] =>
  target === "local" ? [] : [`Commit ${basename(settingsFile(name))}: an update from an older copy of it is refused.`];
