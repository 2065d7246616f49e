%% What a channel, an AMQP 1.0 session or another publishing process holds for one gate: its unanswered publishes.
-module(oncemq_dedup_gate_client).

-include_lib("rabbit_common/include/rabbit.hrl").

-export([new/1, close/1, publish/4, handle_event/2, answer/3, outstanding/1]).
-export_type([state/0, outcome/0]).

%% Flow control. A publish stays outstanding until the target has answered, so a slow target blocks the channel.
-define(BLOCK_AT, 256).
-define(UNBLOCK_AT, 128).

-record(client, {
    gate :: rabbit_amqqueue:name(),
    outstanding = #{} :: #{Id :: integer() => {Server :: pid(), correlations()}},
    monitors = #{} :: #{Server :: pid() => reference()},
    blocked = false :: boolean()
}).

-opaque state() :: #client{}.
%% A confirm, or the reason for a nack.
-type outcome() :: settled | maxlen | down | atom().
%% Empty for a publisher that wants no confirm.
-type correlations() :: [rabbit_queue_type:correlation()].

-spec new(rabbit_amqqueue:name()) -> state().
new(Gate) ->
    oncemq_dedup_series:answer_in_minority(),
    oncemq_dedup_gate_registry:watch(Gate),
    #client{gate = Gate}.

-spec close(state()) -> ok.
close(#client{gate = Gate, monitors = Monitors}) ->
    [demonitor(Monitor, [flush]) || _ := Monitor <- Monitors],
    oncemq_dedup_gate_registry:unwatch(Gate).

-spec outstanding(state()) -> non_neg_integer().
outstanding(#client{outstanding = Outstanding}) -> map_size(Outstanding).

-spec publish(oncemq_dedup_gate:settings(), mc:state(), correlations(), State) ->
    {State, rabbit_queue_type:actions()}
when
    State :: state() | stateless.
publish(Settings, Message, _Correlations, stateless) ->
    _ = send(Settings, Message, none),
    {stateless, []};
publish(Settings, Message, Correlations, #client{gate = Gate, outstanding = Outstanding} = Client) ->
    case send(Settings, Message, {self(), Gate}) of
        {Server, Id} ->
            Sent = Client#client{outstanding = Outstanding#{Id => {Server, Correlations}}},
            regulate([], monitor_server(Server, Sent));
        refused ->
            {Client, answer(Gate, down, Correlations)}
    end.

send(#{target := #resource{name = TargetName} = Target, window_ms := Window}, Message, ReplyTo) ->
    %% RabbitMQ stops a dead-letter cycle by the name of the queue that a message is routed to, which is the gate's.
    case not mc:is_death_cycle(TargetName, Message) andalso oncemq_dedup_gate_registry:server(Target) of
        Server when is_pid(Server) ->
            Key = key(TargetName, Message),
            {Server, oncemq_dedup_gate_server:publish(Server, ReplyTo, Key, Window, mc:prepare(store, Message))};
        _ ->
            refused
    end.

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
handle_event({answered, Outcome, Ids}, #client{gate = Gate, outstanding = Outstanding} = Client) ->
    Correlations = [Correlation || Id <- Ids, #{Id := {_, [Correlation]}} <- [Outstanding]],
    regulate(answer(Gate, Outcome, Correlations), Client#client{outstanding = maps:without(Ids, Outstanding)});
handle_event({down, Server, _Reason}, #client{outstanding = Outstanding, monitors = Monitors} = Client) ->
    Ids = [Id || Id := {SentTo, _} <- Outstanding, SentTo =:= Server],
    handle_event({answered, down, Ids}, Client#client{monitors = maps:remove(Server, Monitors)});
handle_event(_ForAnEarlierQueueOfThisName, Client) ->
    {Client, []}.

-spec answer(rabbit_amqqueue:name(), outcome(), correlations()) -> rabbit_queue_type:actions().
answer(_Gate, _Outcome, []) -> [];
answer(Gate, settled, Correlations) -> [{settled, Gate, Correlations}];
answer(Gate, Reason, Correlations) -> [oncemq_dedup_series:rejected(Gate, Reason, Correlations)].

regulate(Actions, #client{gate = Gate, blocked = Blocked} = Client) ->
    case outstanding(Client) of
        Count when Count >= ?BLOCK_AT, not Blocked -> {Client#client{blocked = true}, [{block, Gate} | Actions]};
        Count when Count =< ?UNBLOCK_AT, Blocked -> {Client#client{blocked = false}, [{unblock, Gate} | Actions]};
        _ -> {Client, Actions}
    end.
