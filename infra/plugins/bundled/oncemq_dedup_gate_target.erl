%% Tells a gate's target from an earlier queue of the same name, so that keys do not outlive their queue.
%%
%% A node can be cut off just when a queue is deleted and declared again. So each declaration gets a random stamp,
%% which the metadata store keeps in the queue's record, and keys count only under the stamp that they were stored with.
-module(oncemq_dedup_gate_target).

-export([stamp/1, current_stamp/1, ensure_stamp/1, remove_stamp/1, catch_up/1]).
-export_type([stamp/0]).

%% The entry in the queue's options.
-define(STAMP, oncemq_dedup_stamp).
-define(CATCH_UP_MS, 1000).
-define(RETRY_MS, 50).

-type stamp() :: binary() | unstamped | missing.
-type name() :: rabbit_amqqueue:name().

%% From this node's copy of the metadata, which may be behind. Never blocks.
-spec stamp(name()) -> stamp().
stamp(Target) ->
    maybe
        {ok, Queue} ?= rabbit_amqqueue:lookup(Target),
        true ?= amqqueue:is_quorum(Queue),
        maps:get(?STAMP, amqqueue:get_options(Queue), unstamped)
    else
        _ -> missing
    end.

%% Blocks for as long as the metadata store has no leader, or this node is in a minority.
-spec current_stamp(name()) -> stamp().
current_stamp(Target) ->
    case catch_up(?CATCH_UP_MS) of
        true ->
            ensure_stamp(Target);
        false ->
            timer:sleep(?RETRY_MS),
            current_stamp(Target)
    end.

%% Waits until this node has every change to the metadata that was made before the call.
-spec catch_up(timeout()) -> boolean().
catch_up(TimeoutMs) ->
    try
        case rabbit_khepri:is_enabled() of
            true -> knows_leader(TimeoutMs) andalso rabbit_khepri:fence(TimeoutMs) =:= ok;
            %% Mnesia writes to every node that it can reach.
            false -> 2 * (1 + length(oncemq_dedup_peers:others())) > length(mnesia:system_info(db_nodes))
        end
    catch
        _:_ -> false
    end.

%% Khepri's fence trusts the last leader that this node heard of. One that was cut off does not know that it was
%% replaced, also for a while after the partition has healed. A consistent query needs a majority to confirm the leader.
knows_leader(TimeoutMs) ->
    Store = rabbit_khepri:get_store_id(),
    case ra:consistent_query({Store, node()}, {erlang, is_tuple, []}, TimeoutMs) of
        {ok, _, Leader} -> ra_leaderboard:lookup_leader(Store) =:= Leader;
        _ -> false
    end.

-spec ensure_stamp(name()) -> stamp().
ensure_stamp(Target) ->
    _ =
        stamp(Target) =:= unstamped andalso
            update_options(Target, fun(Options) -> maps:merge(#{?STAMP => crypto:strong_rand_bytes(16)}, Options) end),
    stamp(Target).

-spec remove_stamp(name()) -> ok.
remove_stamp(Target) ->
    _ = is_binary(stamp(Target)) andalso update_options(Target, fun(Options) -> maps:remove(?STAMP, Options) end),
    ok.

update_options(Target, Update) ->
    rabbit_amqqueue:update(Target, fun(Queue) -> amqqueue:set_options(Queue, Update(amqqueue:get_options(Queue))) end).
