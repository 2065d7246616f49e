%% What a channel, an AMQP 1.0 session or another publishing process holds for one gate: its unanswered publishes.
-module(oncemq_dedup_gate_client).

-include_lib("rabbit_common/include/rabbit.hrl").

-export([new/1, close/1, batch_settings/1, publish/4, flush/1, handle_event/2, answer/2, outstanding/1]).
-export_type([state/0, outcome/0]).

%% Flow control. A publish stays outstanding until the target has answered, so a slow target blocks the channel.
-define(BLOCK_AT, 1024).
-define(UNBLOCK_AT, 512).

-record(client, {
    gate :: rabbit_amqqueue:name(),
    outstanding = #{} :: #{Id :: integer() => {Server :: pid(), confirms()}},
    %% The outstanding publishes that have not been sent to the server yet, newest first.
    batch = none :: {oncemq_dedup_gate:settings(), Server :: pid(), [oncemq_dedup_gate_server:publish()]} | none,
    monitors = #{} :: #{Server :: pid() => reference()},
    blocked = false :: boolean()
}).

-opaque state() :: #client{}.
%% A confirm, or the reason for a nack.
-type outcome() :: settled | maxlen | down | atom().
%% One for each gate of the target that a publish reached. Empty for a publisher that wants no confirm.
-type confirms() :: [{Gate :: rabbit_amqqueue:name(), rabbit_queue_type:correlation()}].

-spec new(rabbit_amqqueue:name()) -> state().
new(Gate) ->
    oncemq_dedup_series:answer_in_minority(),
    oncemq_dedup_gate_registry:watch(Gate),
    #client{gate = Gate}.

-spec close(state()) -> ok.
close(#client{gate = Gate, monitors = Monitors} = Client) ->
    _ = flush(Client),
    [demonitor(Monitor, [flush]) || _ := Monitor <- Monitors],
    oncemq_dedup_gate_registry:unwatch(Gate).

-spec outstanding(state()) -> non_neg_integer().
outstanding(#client{outstanding = Outstanding}) -> map_size(Outstanding).

%% The publishes of one batch share one lookup of the gate.
-spec batch_settings(state() | stateless) -> {ok, oncemq_dedup_gate:settings()} | none.
batch_settings(#client{batch = {Settings, _, _}}) -> {ok, Settings};
batch_settings(_NoBatch) -> none.

-spec publish(oncemq_dedup_gate:settings(), mc:state(), confirms(), State) ->
    {State, rabbit_queue_type:actions()}
when
    State :: state() | stateless.
publish(Settings, Message, _Confirms, stateless) ->
    maybe
        {Server, _Id, Publish} ?= prepare(Settings, Message, none, none),
        oncemq_dedup_gate_server:submit(Server, [Publish])
    end,
    {stateless, []};
publish(Settings, Message, Confirms, #client{gate = Gate, outstanding = Outstanding, batch = Batch} = Client) ->
    case prepare(Settings, Message, {self(), Gate}, Batch) of
        {Server, Id, Publish} ->
            Added = Client#client{
                outstanding = Outstanding#{Id => {Server, Confirms}},
                batch = {Settings, Server, [Publish | unsent(Batch)]}
            },
            regulate([], send_or_gather(Confirms, monitor_server(Server, Added)));
        refused ->
            {Client, answer(down, Confirms)}
    end.

prepare(#{target := #resource{name = TargetName} = Target, window_ms := Window}, Message, ReplyTo, Batch) ->
    %% RabbitMQ stops a dead-letter cycle by the name of the queue that a message is routed to, which is the gate's.
    case not mc:is_death_cycle(TargetName, Message) andalso server(Target, Batch) of
        Server when is_pid(Server) ->
            Key = key(TargetName, Message),
            {Id, Publish} = oncemq_dedup_gate_server:new_publish(ReplyTo, Key, Window, mc:prepare(store, Message)),
            {Server, Id, Publish};
        _ ->
            refused
    end.

server(Target, none) -> oncemq_dedup_gate_registry:server(Target);
server(_Target, {_, Server, _}) -> Server.

unsent(none) -> [];
unsent({_, _, Publishes}) -> Publishes.

%% A busy publisher sends in batches, which wakes the server less often. A message that wants no confirm goes at once,
%% because its publisher may exit without closing this state.
send_or_gather(Confirms, #client{outstanding = All} = Client) when Confirms =:= []; map_size(All) =:= 1 ->
    flush(Client);
send_or_gather(_Confirms, #client{gate = Gate, batch = {_, _, [_First]}} = Client) ->
    %% This goes behind the publishes that are already in the process's mailbox.
    gen_server:cast(self(), {queue_event, Gate, flush}),
    Client;
send_or_gather(_Confirms, Client) ->
    Client.

-spec flush(State) -> State when State :: state() | stateless.
flush(#client{batch = {_, Server, Publishes}} = Client) ->
    oncemq_dedup_gate_server:submit(Server, Publishes),
    Client#client{batch = none};
flush(NoBatch) ->
    NoBatch.

%% A message that the target has dead-lettered, as for a retry, is the stored message itself and not a copy of it.
key(TargetName, Message) ->
    case lists:member(TargetName, mc:death_queue_names(Message)) of
        true -> none;
        false -> oncemq_dedup_gate_keys:hash(oncemq_dedup_fields:key(Message))
    end.

monitor_server(Server, #client{monitors = Monitors} = Client) when is_map_key(Server, Monitors) ->
    Client;
monitor_server(Server, #client{gate = Gate, monitors = Monitors} = Client) ->
    %% RabbitMQ turns a monitor with this tag into a `down` event for the gate.
    Client#client{monitors = Monitors#{Server => monitor(process, Server, [{tag, {'DOWN', Gate}}])}}.

-spec handle_event(term(), state()) -> {state(), rabbit_queue_type:actions()}.
handle_event({answered, Outcome, Ids}, #client{outstanding = Outstanding} = Client) ->
    Confirms = [Confirm || Id <- Ids, #{Id := {_, OfPublish}} <- [Outstanding], Confirm <- OfPublish],
    regulate(answer(Outcome, Confirms), Client#client{outstanding = maps:without(Ids, Outstanding)});
handle_event(flush, Client) ->
    {flush(Client), []};
handle_event({down, Server, _Reason}, #client{outstanding = Outstanding, monitors = Monitors} = Client) ->
    Ids = [Id || Id := {SentTo, _} <- Outstanding, SentTo =:= Server],
    handle_event({answered, down, Ids}, flush(Client#client{monitors = maps:remove(Server, Monitors)}));
handle_event(_ForAnEarlierQueueOfThisName, Client) ->
    {Client, []}.

-spec answer(outcome(), confirms()) -> rabbit_queue_type:actions().
answer(Outcome, Confirms) ->
    ByGate = maps:groups_from_list(fun({Gate, _}) -> Gate end, fun({_, Correlation}) -> Correlation end, Confirms),
    [action(Gate, Outcome, Correlations) || Gate := Correlations <- ByGate].

action(Gate, settled, Correlations) -> {settled, Gate, Correlations};
action(Gate, Reason, Correlations) -> oncemq_dedup_series:rejected(Gate, Reason, Correlations).

regulate(Actions, #client{gate = Gate, blocked = Blocked} = Client) ->
    case outstanding(Client) of
        Count when Count >= ?BLOCK_AT, not Blocked -> {Client#client{blocked = true}, [{block, Gate} | Actions]};
        Count when Count =< ?UNBLOCK_AT, Blocked -> {Client#client{blocked = false}, [{unblock, Gate} | Actions]};
        _ -> {Client, Actions}
    end.
