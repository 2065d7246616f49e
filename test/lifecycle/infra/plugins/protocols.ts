/** Just enough of a publisher in each other protocol. Each publishes its keys to amq.topic, one at a time. */
import { once } from "node:events";
import { connect } from "node:net";
import { onTestFinished } from "vitest";
import type { Login } from "../../../../infra/base/environment.ts";
import type { Server } from "../../../../infra/supervisor/server.ts";
import { KEY } from "../../../servers/infra/plugins/client.ts";
import { evaluate } from "../../../servers/infra/plugins/node.ts";

function exchangeFrames(port: number) {
  const socket = connect(port, "127.0.0.1");
  onTestFinished(() => void socket.destroy());
  const closed = new Promise<[Buffer]>((resolve) => {
    socket.on("error", () => {}).on("close", () => resolve([Buffer.from("closed")]));
  });
  return async (frame: string | Buffer) => {
    socket.write(frame);
    return (await Promise.race([once(socket, "data"), closed]))[0] as Buffer;
  };
}

/** Gives the first line of the broker's answer to each key, or "closed". */
export async function stomp(port: number, { user, password }: Login, route: string, keys: string[]) {
  const ask = exchangeFrames(port);
  await ask(`CONNECT\naccept-version:1.2\nhost:/\nlogin:${user}\npasscode:${password}\n\n\0`);
  const answers = [];
  for (const key of keys) {
    const frame = `SEND\ndestination:/topic/${route}\nreceipt:1\n${KEY}:${key}\n\n${key}\0`;
    answers.push((await ask(frame)).toString().trim().split("\n")[0]);
  }
  return answers;
}

/** MQTT 5 at QoS 1, with the key as a user property. Gives the reason code of each PUBACK. */
export async function mqtt(port: number, { user, password }: Login, route: string, keys: string[]) {
  const text = (value: string) => [0, value.length, ...Buffer.from(value)];
  const packet = (type: number, ...bytes: number[]) => Buffer.from([type, bytes.length, ...bytes]);
  const ask = exchangeFrames(port);
  await ask(packet(0x10, ...text("MQTT"), 5, 0xc2, 0, 60, 0, ...text(route), ...text(user), ...text(password)));
  const reasons = [];
  for (const [index, key] of keys.entries()) {
    const property = [0x26, ...text(KEY), ...text(key)];
    const puback = await ask(
      packet(0x32, ...text(route), 0, index + 1, property.length, ...property, ...Buffer.from(key)),
    );
    reasons.push(puback[0] === 0x40 ? (puback[4] ?? 0) : "no PUBACK");
  }
  return reasons;
}

/** With the AMQP 1.0 client that RabbitMQ ships, run on the node. Gives the outcome for each route and key. */
export async function amqp10(
  server: Server,
  port: number,
  { user, password }: Login,
  routes: string[],
  keys: string[],
) {
  const program = `
    code:add_pathsz(filelib:wildcard(filename:dirname(code:lib_dir(rabbit)) ++ "/{amqp10_client,gun}-*/ebin")),
    {ok, _} = application:ensure_all_started(amqp10_client),
    {ok, Connection} = amqp10_client:open_connection(#{
      address => "127.0.0.1", port => ${port}, sasl => {plain, <<"${user}">>, <<"${password}">>}}),
    {ok, Session} = amqp10_client:begin_session_sync(Connection),
    Publish = fun(Link, Key) ->
      Message = amqp10_msg:new(integer_to_binary(erlang:unique_integer()), Key, false),
      ok = amqp10_client:send_msg(Link, amqp10_msg:set_message_annotations(#{<<"${KEY}">> => Key}, Message)),
      receive {amqp10_disposition, {{Outcome, _}, _}} -> Outcome; {amqp10_disposition, {Outcome, _}} -> Outcome end
    end,
    Outcomes = [begin
      Address = list_to_binary("/exchanges/amq.topic/" ++ Route),
      {ok, Link} = amqp10_client:attach_sender_link(Session, Address, Address, unsettled),
      receive {amqp10_event, {link, _, credited}} -> ok end,
      [atom_to_list(Publish(Link, list_to_binary(Key))) || Key <- ${JSON.stringify(keys)}]
    end || Route <- ${JSON.stringify(routes)}],
    amqp10_client:close_connection(Connection),
    Outcomes`;
  return JSON.parse(await evaluate(server, program)) as string[][];
}
