%% What differs between the RabbitMQ series that the plugin supports. `build` defines SERIES as 42 or 43.
%%
%% Where a callback only changed its arity, the callback's module exports both, and each series calls its own.
-module(oncemq_dedup_series).

-export([rejected/3, outcome/1, fold_stored/3, answer_in_minority/0]).

-type outcome() :: oncemq_dedup_gate_client:outcome().

%% The queue action that nacks these publishes.
-spec rejected(rabbit_amqqueue:name(), outcome(), [term()]) -> tuple().
%% The confirm or the nack that a queue action stands for.
-spec outcome(tuple()) -> {outcome(), [term()]} | none.
%% Visits each message of a classic queue that has just been opened.
-spec fold_stored(fun((mc:state(), Acc) -> Acc), Acc, State) -> {Acc, State}.
%% Makes the calling channel send its nacks also while its node is cut off.
-spec answer_in_minority() -> ok.

-if(?SERIES =:= 42).

rejected(Queue, _Reason, Correlations) -> {rejected, Queue, Correlations}.

outcome({settled, _Queue, Correlations}) -> {settled, Correlations};
outcome({rejected, _Queue, Correlations}) -> {maxlen, Correlations};
outcome(_Other) -> none.

%% After a clean stop the index still lists transient messages, and `fold` does not skip them as `fetch` does. A small
%% one must not count. A large one has lost its body, and `fold` raises.
fold_stored(Visit, Initial, State) ->
    VisitPersistent = fun(Message, _Properties, _Unacked, Acc) ->
        case mc:is_persistent(Message) of
            true -> {cont, Visit(Message, Acc)};
            false -> {cont, Acc}
        end
    end,
    rabbit_priority_queue:fold(VisitPersistent, Initial, State).

%% With `pause_minority`, a channel withholds confirms and nacks on a node that is cut off, as the node is about to
%% stop. On Khepri it never stops, and the publisher would wait for as long as the partition lasts.
answer_in_minority() ->
    _ = rabbit_khepri:is_enabled() andalso put(pause_partition_guard, not_pause_mode),
    ok.

-elif(?SERIES =:= 43).

rejected(Queue, Reason, Correlations) -> {rejected, Queue, Reason, Correlations}.

outcome({settled, _Queue, Correlations}) -> {settled, Correlations};
outcome({rejected, _Queue, Reason, Correlations}) -> {Reason, Correlations};
outcome(_Other) -> none.

%% There is no `fold`, so every message is fetched and then requeued, without counting as a failed delivery.
fold_stored(Visit, Initial, State) -> fetch_all(Visit, Initial, [], State).

fetch_all(Visit, Acc, Tags, State) ->
    case rabbit_priority_queue:fetch(true, State) of
        {{Message, _Redelivered, Tag}, Next} ->
            fetch_all(Visit, Visit(Message, Acc), [Tag | Tags], Next);
        {empty, Next} ->
            {_Ids, Requeued} = rabbit_priority_queue:requeue(lists:reverse(Tags), false, Next),
            {Acc, Requeued}
    end.

answer_in_minority() -> ok.

-endif.
