%% The oncemq-gate queue type. A gate stores nothing: it forwards each message to a quorum queue, its target, unless
%% the target has already confirmed a message with the same key.
%%
%%   channel (gate_client) -> gate_server -> gate_writer -> quorum queue
%%                                 |
%%                  the gate_server of each other node
%%
%% A gate's record has no pid. RabbitMQ deletes a queue of an unknown type, with its bindings, when the node of its
%% pid is removed from the cluster.
-module(oncemq_dedup_gate).

-behaviour(rabbit_queue_type).

-include_lib("rabbit_common/include/rabbit.hrl").

-export([register/0, unregister/0, list/0, lookup/1]).
-export([is_enabled/0, is_compatible/3, capabilities/0, policy_apply_to_name/0]).
-export([declare/2, delete/4, is_recoverable/1, recover/2, purge/1, policy_changed/1, notify_decorators/1]).
-export([init/1, close/1, supports_stateful_delivery/0, deliver/3, handle_event/3, state_info/1]).
-export([consume/3, dequeue/5, dequeue/6, cancel/3, settle/5, credit/6, credit_v1/5]).
-export([info/2, stat/1, format/2, queue_vm_stats_sups/0, queue_vm_ets/0]).
-export([stop/1, drain/1, revive/0, list_with_minimum_quorum/0]).
-export_type([settings/0]).

-define(TYPE, <<"oncemq-gate">>).
-define(TARGET, <<"x-gate-target">>).
-define(WINDOW, <<"x-gate-window-ms">>).
-define(MAX_KEYS, <<"x-gate-max-keys">>).
%% The largest integer that survives a definitions file, which is JSON.
-define(MAX_INTEGER, (1 bsl 53 - 1)).
-define(PEER_TIMEOUT_MS, 2000).

-type settings() :: #{target := name(), window_ms := pos_integer(), max_keys := pos_integer()}.
-type name() :: rabbit_amqqueue:name().
-type gate() :: amqqueue:amqqueue().
-type client() :: oncemq_dedup_gate_client:state().
-type actions() :: rabbit_queue_type:actions().
-type refusal(Tag) :: {Tag, precondition_failed, string(), [term()]}.

-spec register() -> ok.
register() -> rabbit_registry:register(queue, ?TYPE, ?MODULE).

-spec unregister() -> ok.
unregister() -> rabbit_registry:unregister(queue, ?TYPE).

-spec list() -> #{name() => settings()}.
list() ->
    #{amqqueue:get_name(Gate) => settings(Gate) || Gate <- records(rabbit_khepri:is_enabled())}.

%% On Khepri, `get_all_by_type` searches inside the store's own process. That holds up the store, and finds nothing
%% if it times out, which would discard every key. So this reads the table that RabbitMQ routes from.
records(_OnKhepri = true) ->
    try
        ets:match_object(rabbit_khepri_queue, amqqueue:pattern_match_on_type(?MODULE))
    catch
        error:badarg -> []
    end;
records(false) ->
    rabbit_db_queue:get_all_by_type(?MODULE).

-spec lookup(name()) -> {ok, settings()} | not_found.
lookup(Name) ->
    maybe
        {ok, Gate} ?= rabbit_amqqueue:lookup(Name),
        ?MODULE ?= amqqueue:get_type(Gate),
        {ok, settings(Gate)}
    else
        _ -> not_found
    end.

settings(Gate) ->
    #{
        target => target(Gate),
        window_ms => oncemq_dedup_fields:integer(argument(?WINDOW, Gate)),
        max_keys => oncemq_dedup_fields:integer(argument(?MAX_KEYS, Gate))
    }.

target(Gate) -> (amqqueue:get_name(Gate))#resource{name = argument(?TARGET, Gate)}.

argument(Name, Gate) -> oncemq_dedup_fields:argument(Name, amqqueue:get_arguments(Gate)).

%% Declaring and deleting

-spec is_enabled() -> true.
is_enabled() -> true.

-spec is_compatible(boolean(), boolean(), boolean()) -> boolean().
is_compatible(Durable, Exclusive, AutoDelete) -> Durable andalso not Exclusive andalso not AutoDelete.

%% RabbitMQ refuses each of these arguments on the other queue types, and each of theirs on a gate.
-spec capabilities() -> map().
capabilities() ->
    #{
        queue_arguments => [<<"x-queue-type">>, ?TARGET, ?WINDOW, ?MAX_KEYS],
        consumer_arguments => [],
        unsupported_policies => [],
        server_named => false,
        rebalance_module => undefined,
        can_redeliver => false,
        is_replicable => false,
        distribution_modes => [move]
    }.

-spec policy_apply_to_name() -> binary().
policy_apply_to_name() -> <<"oncemq_gates">>.

-spec declare(gate(), term()) -> {new | existing, gate()} | {absent, gate(), term()} | {error, timeout}.
declare(Gate, _Node) ->
    validate(Gate),
    case rabbit_amqqueue:internal_declare(Gate, false) of
        {created, Created} ->
            rabbit_event:notify(queue_created, [
                {user_who_performed_action, maps:get(user, amqqueue:get_options(Gate), ?UNKNOWN_USER)}
                | info(Created, [name, durable, auto_delete, exclusive, type, arguments])
            ]),
            _ = oncemq_dedup_gate_target:ensure_stamp(target(Gate)),
            announce_change(),
            {new, Created};
        Other ->
            Other
    end.

%% Raises, because an import of definitions ignores an error that is returned.
validate(Gate) ->
    #resource{name = Name} = Resource = amqqueue:get_name(Gate),
    Require = fun(Holds, Format, Values) ->
        Holds orelse
            rabbit_misc:protocol_error(precondition_failed, "cannot declare gate ~ts: " ++ Format, [
                rabbit_misc:rs(Resource) | Values
            ])
    end,
    Require(
        is_compatible(amqqueue:is_durable(Gate), amqqueue:is_exclusive(Gate), amqqueue:is_auto_delete(Gate)),
        "it must be durable, and neither exclusive nor auto-delete",
        []
    ),
    #{target := #resource{name = TargetName} = Target, window_ms := Window, max_keys := MaxKeys} = settings(Gate),
    Require(is_binary(TargetName) andalso TargetName =/= <<>>, "~ts must name a quorum queue", [?TARGET]),
    [
        Require(
            is_integer(Value) andalso Value > 0 andalso Value =< ?MAX_INTEGER,
            "~ts must be an integer from 1 to ~b, not ~0tP",
            [Argument, ?MAX_INTEGER, argument(Argument, Gate), 10]
        )
     || {Argument, Value} <- [{?WINDOW, Window}, {?MAX_KEYS, MaxKeys}]
    ],
    %% A queue type cannot check the user's permission on the target. This makes a permission on names cover both.
    Require(
        binary:longest_common_prefix([Name, <<TargetName/binary, ".">>]) > byte_size(TargetName),
        "its name must start with the name in ~ts and a dot",
        [?TARGET]
    ),
    %% The target may be missing, because an import of definitions declares queues in any order.
    Require(
        oncemq_dedup_gate_target:stamp(Target) =/= missing orelse not rabbit_amqqueue:exists(Target),
        "its target is not a quorum queue",
        []
    ),
    Lacking = nodes_without_gates(),
    Require(Lacking =:= [], "the oncemq_dedup plugin is missing or too old on ~0tp", [Lacking]).

%% Such a node could not start the gate's vhost again.
nodes_without_gates() ->
    Nodes = nodes(),
    Answers = erpc:multicall(Nodes, rabbit_registry, lookup_type_module, [queue, ?TYPE], ?PEER_TIMEOUT_MS),
    [Node || {Node, {ok, {error, _}}} <- lists:zip(Nodes, Answers), rabbit:is_running(Node)].

%% Outstanding publishes still get the target's answer.
-spec delete(gate(), boolean(), boolean(), rabbit_types:username()) -> {ok, 0} | {error, timeout}.
delete(Gate, _IfUnused, _IfEmpty, User) ->
    maybe
        ok ?= rabbit_amqqueue:internal_delete(Gate, User),
        Target = target(Gate),
        HasGate = lists:member(Target, [Other || _ := #{target := Other} <- list()]),
        _ = HasGate orelse oncemq_dedup_gate_target:remove_stamp(Target),
        announce_change(),
        {ok, 0}
    end.

%% A node that misses this finds the change by itself a little later.
announce_change() ->
    _ = erpc:multicall([node() | nodes()], oncemq_dedup_gate_registry, refresh, [?PEER_TIMEOUT_MS], ?PEER_TIMEOUT_MS),
    ok.

-spec is_recoverable(gate()) -> true.
is_recoverable(_Gate) -> true.

%% Mnesia routes from a table in memory, which is empty after all nodes have restarted.
-spec recover(rabbit_types:vhost(), [gate()]) -> {[gate()], []}.
recover(_VHost, Gates) ->
    [
        ok = rabbit_db_queue:set_dirty(Gate)
     || Gate <- Gates, not rabbit_khepri:is_enabled(), not rabbit_amqqueue:exists(amqqueue:get_name(Gate))
    ],
    _ = Gates =:= [] orelse oncemq_dedup_gate_registry:refresh(0),
    {Gates, []}.

%% Publishing

-spec init(gate()) -> {ok, client()}.
init(Gate) -> {ok, oncemq_dedup_gate_client:new(amqqueue:get_name(Gate))}.

-spec close(client()) -> ok.
close(Client) -> oncemq_dedup_gate_client:close(Client).

-spec supports_stateful_delivery() -> true.
supports_stateful_delivery() -> true.

%% Two gates of one target are both bound while its settings change. Only one of them forwards the message, and neither
%% keeps a batch, which a later message through the other could overtake.
-spec deliver([{amqqueue:target(), client() | stateless}], mc:state(), rabbit_queue_type:delivery_options()) ->
    {[{amqqueue:target(), client() | stateless}], actions()}.
deliver([{Gate, Client}], Message, Options) ->
    forward_once([{Gate, Client, publish_settings(amqqueue:get_name(Gate), Client)}], Message, Options);
deliver(Gates, Message, Options) ->
    {Clients, Actions} = forward(flush(Gates), Message, Options),
    {flush(Clients), Actions}.

flush(Gates) -> [{Gate, oncemq_dedup_gate_client:flush(Client)} || {Gate, Client} <- Gates].

forward(Gates, Message, Options) ->
    Found = [{Gate, Client, publish_settings(amqqueue:get_name(Gate), Client)} || {Gate, Client} <- Gates],
    TargetOf = fun
        ({_, _, {ok, #{target := Target}}}) -> Target;
        ({_, _, not_found}) -> none
    end,
    Results = [forward_once(Group, Message, Options) || _ := Group <- maps:groups_from_list(TargetOf, Found)],
    {Clients, Actions} = lists:unzip(Results),
    {lists:append(Clients), lists:append(Actions)}.

%% Every gate of the target gives the target's answer. At-least-once dead-lettering keeps each queue's answer, and never
%% sends the message again to one that has confirmed it.
forward_once([{Gate, Client, Found} | Others] = Group, Message, Options) ->
    Confirms = [
        {amqqueue:get_name(Each), Correlation}
     || #{correlation := Correlation} <- [Options], Correlation =/= undefined, {Each, _, _} <- Group
    ],
    {Next, Actions} =
        case Found of
            {ok, Settings} -> oncemq_dedup_gate_client:publish(Settings, Message, Confirms, Client);
            not_found -> {Client, oncemq_dedup_gate_client:answer(down, Confirms)}
        end,
    {[{Gate, Next} | [{Other, Unchanged} || {Other, Unchanged, _} <- Others]], Actions}.

publish_settings(Name, Client) ->
    case oncemq_dedup_gate_client:batch_settings(Client) of
        none -> lookup(Name);
        Known -> Known
    end.

-spec handle_event(name(), term(), client()) -> {ok, client(), actions()} | {eol, []}.
handle_event(Name, gate_deleted, Client) ->
    %% On `eol` a channel confirms whatever is outstanding. The registry repeats this event until nothing is.
    case oncemq_dedup_gate_client:outstanding(Client) =:= 0 andalso lookup(Name) =:= not_found of
        true -> {eol, []};
        false -> {ok, Client, []}
    end;
handle_event(_Name, Event, Client) ->
    {Next, Actions} = oncemq_dedup_gate_client:handle_event(Event, Client),
    {ok, Next, Actions}.

-spec state_info(client()) -> #{pending_raft_commands := non_neg_integer()}.
state_info(Client) -> #{pending_raft_commands => oncemq_dedup_gate_client:outstanding(Client)}.

%% Consuming, which is refused

-spec consume(gate(), term(), client()) -> refusal(error).
consume(Gate, _Spec, _Client) -> refuse_consumer(error, Gate).

-spec dequeue(gate(), boolean(), pid(), term(), client()) -> refusal(protocol_error).
dequeue(Gate, _NoAck, _Limiter, _Tag, _Client) -> refuse_consumer(protocol_error, Gate).

-spec dequeue(gate(), boolean(), pid(), term(), term(), client()) -> refusal(protocol_error).
dequeue(Gate, _NoAck, _Limiter, _Tag, _Timeout, _Client) -> refuse_consumer(protocol_error, Gate).

refuse_consumer(Tag, Gate) ->
    {Tag, precondition_failed, "a gate holds no messages: consume from its target '~ts', not from ~ts", [
        argument(?TARGET, Gate), rabbit_misc:rs(amqqueue:get_name(Gate))
    ]}.

-spec cancel(gate(), term(), client()) -> {ok, client()}.
cancel(_Gate, _Spec, Client) -> {ok, Client}.

-spec settle(name(), term(), term(), list(), client()) -> {client(), []}.
settle(_Name, _Operation, _Tag, _Ids, Client) -> {Client, []}.

-spec credit(name(), term(), term(), term(), boolean(), client()) -> {client(), []}.
credit(_Name, _Tag, _DeliveryCount, _Credit, _Drain, Client) -> {Client, []}.

-spec credit_v1(name(), term(), term(), boolean(), client()) -> {client(), []}.
credit_v1(_Name, _Tag, _Credit, _Drain, Client) -> {Client, []}.

%% Reporting

-spec info(gate(), all_keys | [atom()]) -> rabbit_types:infos().
info(Gate, all_keys) ->
    info(Gate, [name, durable, auto_delete, exclusive, arguments]) ++ format(Gate, #{});
info(Gate, Items) ->
    [{Item, item(Item, Gate)} || Item <- Items].

%% No `members` here: the management UI cannot show a queue that has them and lacks `online`.
-spec format(gate(), map()) -> rabbit_types:infos().
format(Gate, _Context) ->
    info(Gate, [type, state, messages, messages_ready, messages_unacknowledged, consumers, memory, gate_keys]).

item(name, Gate) -> amqqueue:get_name(Gate);
item(durable, _) -> true;
item(auto_delete, _) -> false;
item(exclusive, _) -> false;
item(arguments, Gate) -> amqqueue:get_arguments(Gate);
item(type, _) -> ?TYPE;
item(members, _) -> [];
item(messages, _) -> 0;
item(messages_ready, _) -> 0;
item(messages_unacknowledged, _) -> 0;
item(consumers, _) -> 0;
item(memory, Gate) -> maps:get(bytes, oncemq_dedup_gate_registry:usage(target(Gate)));
item(gate_keys, Gate) -> maps:get(keys, oncemq_dedup_gate_registry:usage(target(Gate)));
item(state, Gate) -> state(oncemq_dedup_gate_target:stamp(target(Gate)));
item(_, _) -> ''.

state(missing) -> down;
state(_Stamp) -> running.

-spec stat(gate()) -> {ok, 0, 0}.
stat(_Gate) -> {ok, 0, 0}.

%% A gate has no messages, replicas or process of its own, so the rest has nothing to do.

-spec purge(gate()) -> {ok, 0}.
purge(_Gate) -> {ok, 0}.

-spec policy_changed(gate()) -> ok.
policy_changed(_Gate) -> ok.

-spec notify_decorators(gate()) -> ok.
notify_decorators(_Gate) -> ok.

-spec stop(rabbit_types:vhost()) -> ok.
stop(_VHost) -> ok.

-spec drain([node()]) -> ok.
drain(_Candidates) -> ok.

-spec revive() -> ok.
revive() -> ok.

-spec list_with_minimum_quorum() -> [].
list_with_minimum_quorum() -> [].

-spec queue_vm_stats_sups() -> {[], []}.
queue_vm_stats_sups() -> {[], []}.

-spec queue_vm_ets() -> {[], []}.
queue_vm_ets() -> {[], []}.
