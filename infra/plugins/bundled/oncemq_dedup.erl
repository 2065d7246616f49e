%% Hooks the plugin into the broker. All of it happens in boot steps, because a plugin's application
%% starts only after the queues and exchanges have been recovered.
-module(oncemq_dedup).

-behaviour(supervisor).
-behaviour(rabbit_policy_validator).

-export([enable/0, disable/0, unwrap_queues/0]).
-export([start_link/0, init/1, validate_policy/1]).

%% The broker restarts inside a running VM when it joins a cluster or leaves a minority. If our wrapper were
%% still in place then, the priority queue would wrap it, and the two would call each other for ever.
-rabbit_boot_step({oncemq_dedup_unwrap, [
    {description, "deduplication: reset the backing queue"},
    {mfa, {?MODULE, unwrap_queues, []}},
    {requires, pre_boot},
    {enables, rabbit_priority_queue}
]}).

-rabbit_boot_step({?MODULE, [
    {description, "deduplication: queues, gates, exchange type and policies"},
    {mfa, {?MODULE, enable, []}},
    {cleanup, {?MODULE, disable, []}},
    {requires, [rabbit_priority_queue, rabbit_registry, core_initialized]},
    {enables, recovery}
]}).

-define(REGISTRATIONS, [
    {exchange, <<"x-message-deduplication">>, oncemq_dedup_exchange},
    {queue_decorator, <<"oncemq_dedup">>, oncemq_dedup_policy},
    {policy_validator, <<"x-message-deduplication">>, ?MODULE},
    {policy_validator, <<"x-cache-ttl">>, ?MODULE}
]).

-spec enable() -> ok.
enable() ->
    ok = application:set_env(rabbit, backing_queue_module, oncemq_dedup_queue),
    [ok = rabbit_registry:register(Class, Name, Module) || {Class, Name, Module} <- ?REGISTRATIONS],
    ok = oncemq_dedup_gate:register(),
    rabbit_sup:start_supervisor_child(?MODULE).

%% Without the plugin, a node cannot start a vhost that has a gate.
-spec disable() -> ok | {error, binary()}.
disable() ->
    case maps:keys(oncemq_dedup_gate:list()) of
        [] -> unhook();
        Gates -> stay_enabled(Gates)
    end.

%% A plugin hears of its disabling only after it was taken out of the enabled plugins file and stopped. This undoes
%% both. The error ends the command before RabbitMQ unloads the code.
stay_enabled([Gate | _] = Gates) ->
    {ok, File} = application:get_env(rabbit, enabled_plugins_file),
    ok = rabbit_file:write_term_file(File, [lists:usort([?MODULE | rabbit_plugins:read_enabled(File)])]),
    ok = application:start(?MODULE),
    Text = io_lib:format("oncemq_dedup stays enabled, because ~b gate(s) need it. Delete them first, such as ~ts.", [
        length(Gates), rabbit_misc:rs(Gate)
    ]),
    {error, unicode:characters_to_binary(Text)}.

unhook() ->
    ok = oncemq_dedup_gate:unregister(),
    [rabbit_registry:unregister(Class, Name) || {Class, Name, _} <- ?REGISTRATIONS],
    _ = rabbit_sup:stop_child(?MODULE),
    unwrap_queues().

-spec unwrap_queues() -> ok.
unwrap_queues() ->
    case application:get_env(rabbit, backing_queue_module) of
        {ok, oncemq_dedup_queue} -> application:set_env(rabbit, backing_queue_module, rabbit_priority_queue);
        _ -> ok
    end.

-spec start_link() -> supervisor:startlink_ret().
start_link() ->
    supervisor:start_link({local, ?MODULE}, ?MODULE, []).

-spec init([]) -> {ok, {supervisor:sup_flags(), [supervisor:child_spec()]}}.
init([]) ->
    Children = [
        #{id => peers, start => {oncemq_dedup_peers, start_link, []}},
        #{id => owner, start => {oncemq_dedup_owner, start_link, []}},
        #{id => gates, start => {oncemq_dedup_gate_registry, start_link, []}}
    ],
    {ok, {#{strategy => one_for_all, intensity => 10, period => 1}, Children}}.

-spec validate_policy([{binary(), term()}]) -> ok | {error, string(), [term()]}.
validate_policy([]) ->
    ok;
validate_policy([{<<"x-message-deduplication">>, Value} | Rest]) when is_boolean(Value) ->
    validate_policy(Rest);
validate_policy([{<<"x-message-deduplication">>, Value} | _]) ->
    {error, "x-message-deduplication must be true or false, not ~tp", [Value]};
validate_policy([{<<"x-cache-ttl">>, Value} | Rest]) ->
    case oncemq_dedup_fields:integer(Value) of
        Ttl when is_integer(Ttl), Ttl > 0 -> validate_policy(Rest);
        _ -> {error, "x-cache-ttl must be a whole number above 0, not ~tp", [Value]}
    end.
