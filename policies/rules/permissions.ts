import { only } from "../../topology/compile.ts";
import type { Broker } from "../broker.ts";
import { groupBy, scoped } from "../collections.ts";
import type { Rule } from "../rule.ts";

/** The names that `only` would turn into this pattern, or none if it is any other pattern. */
function namesIn(pattern: string): string[] {
  const escaped = pattern.slice(2, -2).match(/(?:\\.|[^\\|])+/g) ?? [];
  const names = escaped.map((name) => name.replace(/\\(.)/g, "$1"));
  return only(names) === pattern ? names : [];
}

/** For each name, the users whose `configure` lists it. A broader pattern is taken for an administrator's. */
function configurers(broker: Broker): Map<string, { user: string }[]> {
  const grants = broker.objects.permissions.flatMap(({ vhost, user, configure }) =>
    namesIn(configure).map((name) => ({ user, name: scoped(vhost, name) })),
  );
  return groupBy(grants, ({ name }) => name);
}

function deletable({ vhost, name }: { vhost: string; name: string }, broker: Broker, loss: string): string | undefined {
  const users = broker.once(configurers).get(scoped(vhost, name));
  if (!users) return undefined;
  const shared = broker.queue(vhost, name) && broker.exchange(vhost, name);
  return (
    `can be deleted, with its ${loss}, by ${users.map(({ user }) => `user ${JSON.stringify(user)}`).join(" and ")}. ` +
    (shared ? "A permission covers both the queue and the exchange of this name. " : "") +
    "Remove the app's `declares`, or waive this if its framework has to declare."
  );
}

export const appCanDelete: Rule = {
  name: "app-can-delete",
  severity: "warning",
  description: "An app with `declares: true` can also delete the queues and exchanges that it uses.",
  queue: (queue, broker) => deletable(queue, broker, "messages"),
  exchange: (exchange, broker) => deletable(exchange, broker, "bindings"),
};
