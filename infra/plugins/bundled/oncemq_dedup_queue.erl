%% The backing queue of every classic queue. It wraps rabbit_priority_queue, so one set of keys spans all priorities.
%%
%% A key is claimed when its message is stored and released when the message leaves. The keys belong to the queue's
%% process and are rebuilt from the stored messages, so no crash can leave one behind.
-module(oncemq_dedup_queue).

-behaviour(rabbit_backing_queue).

-export([policy_changed/1]).
-export([start/2, stop/1, init/3, terminate/2, delete_and_terminate/2, delete_crashed/1]).
-export([is_duplicate/2, publish/5, publish_delivered/4, discard/3, drain_confirmed/1]).
-export([fetch/2, drop/2, fetchwhile/4, dropwhile/2, ack/2, requeue/2, requeue/3, purge/1, purge_acks/1]).
-export([ackfold/4, ackfold/5, fold/3, len/1, is_empty/1, depth/1, info/2, msg_rates/1, update_rates/1]).
-export([needs_timeout/1, timeout/1, handle_pre_hibernate/1, resume/1, invoke/3]).
-export([set_queue_mode/2, set_queue_version/2, zip_msgs_and_acks/4, format_state/1]).

-define(INNER, rabbit_priority_queue).

%% A queue that does not deduplicate has no such record: its state is the inner state itself.
-record(dedup, {
    inner :: inner(),
    %% {Key, Count}. A count exceeds 1 only for copies that were stored while deduplication was off.
    keys :: ets:table(),
    %% By ack tag, because `ack` returns no message id for a message that was reloaded from disk.
    unacked = #{} :: #{tag() => oncemq_dedup_fields:key()}
}).

-type inner() :: tuple().
-type state() :: #dedup{} | inner().
-type tag() :: term().
-type properties() :: rabbit_types:message_properties().
-type predicate() :: fun((properties()) -> boolean()).
-type visitor(Acc) :: fun((mc:state(), tag(), Acc) -> Acc).

%% Starting, and switching on and off

-spec init(amqqueue:amqqueue(), term(), fun()) -> state().
init(Queue, Recovery, Callback) ->
    Open = fun(Terms) -> ?INNER:init(Queue, Terms, Callback) end,
    case is_enabled(Queue) of
        true -> restore(amqqueue:get_name(Queue), Open, [Recovery, non_clean_shutdown]);
        false -> Open(Recovery)
    end.

%% Reading fails on the remains of a large transient message. Opening the queue again as after a crash removes them.
restore(Name, Open, [Terms | Fallbacks]) ->
    #dedup{inner = Inner, keys = Keys} = State = switch_on(Open(Terms)),
    Claim = fun(Message, ok) ->
        claim(oncemq_dedup_fields:key(Message), Keys),
        ok
    end,
    try ?INNER:is_empty(Inner) orelse oncemq_dedup_series:fold_stored(Claim, ok, Inner) of
        true -> State;
        {ok, Folded} -> State#dedup{inner = Folded}
    catch
        _:_ ->
            ets:delete(Keys),
            restore(Name, Open, Fallbacks)
    end;
restore(Name, Open, []) ->
    logger:warning("Cannot read the keys of ~ts. Copies of the messages that it holds now will pass.", [
        rabbit_misc:rs(Name)
    ]),
    switch_on(Open(non_clean_shutdown)).

-spec policy_changed(amqqueue:amqqueue()) -> ok.
policy_changed(Queue) ->
    IsEnabled = is_enabled(Queue),
    rabbit_amqqueue:run_backing_queue(amqqueue:get_pid(Queue), ?MODULE, fun(_, State) -> switch(IsEnabled, State) end).

-spec invoke(module(), fun(), state()) -> state().
invoke(?MODULE, Fun, State) -> Fun(?MODULE, State);
invoke(Module, Fun, State) -> wrap(?INNER:invoke(Module, Fun, inner(State)), State).

switch(true, #dedup{} = State) ->
    State;
switch(true, Inner) ->
    switch_on(Inner);
switch(false, #dedup{inner = Inner, keys = Keys}) ->
    ets:delete(Keys),
    Inner;
switch(false, Inner) ->
    Inner.

switch_on(Inner) ->
    #dedup{inner = Inner, keys = ets:new(?MODULE, [set, private])}.

%% A policy decides only for a queue without the argument.
is_enabled(Queue) ->
    case oncemq_dedup_fields:argument(<<"x-message-deduplication">>, amqqueue:get_arguments(Queue)) of
        undefined -> rabbit_policy:get(<<"x-message-deduplication">>, Queue) =:= true;
        Value -> not lists:member(Value, [false, <<"false">>, 0, <<"0">>])
    end.

%% Messages arriving

%% Claims nothing: the message may yet be discarded, or go straight to a consumer that does not acknowledge.
-spec is_duplicate(mc:state(), state()) -> {boolean(), state()}.
is_duplicate(Message, #dedup{keys = Keys} = State) ->
    {ets:member(Keys, oncemq_dedup_fields:key(Message)), State};
is_duplicate(Message, Inner) ->
    ?INNER:is_duplicate(Message, Inner).

-spec publish(mc:state(), properties(), boolean(), pid(), state()) -> state().
publish(Message, Properties, Delivered, Channel, #dedup{inner = Inner, keys = Keys} = State) ->
    claim(oncemq_dedup_fields:key(Message), Keys),
    State#dedup{inner = ?INNER:publish(Message, Properties, Delivered, Channel, Inner)};
publish(Message, Properties, Delivered, Channel, Inner) ->
    ?INNER:publish(Message, Properties, Delivered, Channel, Inner).

-spec publish_delivered(mc:state(), properties(), pid(), state()) -> {tag(), state()}.
publish_delivered(Message, Properties, Channel, #dedup{inner = Inner, keys = Keys} = State) ->
    Key = oncemq_dedup_fields:key(Message),
    claim(Key, Keys),
    {Tag, Next} = ?INNER:publish_delivered(Message, Properties, Channel, Inner),
    {Tag, hand_out(true, Tag, Key, State#dedup{inner = Next})};
publish_delivered(Message, Properties, Channel, Inner) ->
    ?INNER:publish_delivered(Message, Properties, Channel, Inner).

%% Messages leaving. Each goes through `fetch`, the only way out that shows the message, and so its key.

-spec fetch(boolean(), state()) -> {empty | {mc:state(), boolean(), tag()}, state()}.
fetch(AckRequired, #dedup{inner = Inner} = State) ->
    case ?INNER:fetch(AckRequired, Inner) of
        {empty, Next} ->
            {empty, State#dedup{inner = Next}};
        {{Message, _, Tag} = Fetched, Next} ->
            {Fetched, hand_out(AckRequired, Tag, oncemq_dedup_fields:key(Message), State#dedup{inner = Next})}
    end;
fetch(AckRequired, Inner) ->
    ?INNER:fetch(AckRequired, Inner).

-spec drop(boolean(), state()) -> {empty | {rabbit_types:msg_id(), tag()}, state()}.
drop(AckRequired, #dedup{} = State) ->
    case fetch(AckRequired, State) of
        {empty, Next} -> {empty, Next};
        {{Message, _, Tag}, Next} -> {{mc:get_annotation(id, Message), Tag}, Next}
    end;
drop(AckRequired, Inner) ->
    ?INNER:drop(AckRequired, Inner).

-spec fetchwhile(predicate(), visitor(Acc), Acc, state()) -> {properties() | undefined, Acc, state()}.
fetchwhile(Predicate, Visit, Acc, #dedup{} = State) ->
    take_while(Predicate, true, Visit, Acc, State);
fetchwhile(Predicate, Visit, Acc, Inner) ->
    ?INNER:fetchwhile(Predicate, Visit, Acc, Inner).

-spec dropwhile(predicate(), state()) -> {properties() | undefined, state()}.
dropwhile(Predicate, #dedup{} = State) ->
    {Head, ok, Next} = take_while(Predicate, false, fun(_, _, ok) -> ok end, ok, State),
    {Head, Next};
dropwhile(Predicate, Inner) ->
    ?INNER:dropwhile(Predicate, Inner).

take_while(Predicate, AckRequired, Visit, Acc, #dedup{inner = Inner} = State) ->
    %% Dropping nothing is how to look at the head.
    {Head, Peeked} = ?INNER:dropwhile(fun(_) -> false end, Inner),
    case Head =/= undefined andalso Predicate(Head) of
        true ->
            {{Message, _, Tag}, Next} = fetch(AckRequired, State#dedup{inner = Peeked}),
            take_while(Predicate, AckRequired, Visit, Visit(Message, Tag, Acc), Next);
        false ->
            {Head, Acc, State#dedup{inner = Peeked}}
    end.

-spec ack([tag()], state()) -> {[rabbit_types:msg_id()], state()}.
ack(Tags, #dedup{inner = Inner, keys = Keys, unacked = Unacked} = State) ->
    [release(Key, Keys) || _ := Key <- maps:with(Tags, Unacked)],
    {Ids, Next} = ?INNER:ack(Tags, Inner),
    {Ids, State#dedup{inner = Next, unacked = maps:without(Tags, Unacked)}};
ack(Tags, Inner) ->
    ?INNER:ack(Tags, Inner).

-spec requeue([tag()], state()) -> {[rabbit_types:msg_id()], state()}.
requeue(Tags, State) -> requeued(Tags, reply(?INNER:requeue(Tags, inner(State)), State)).

-spec requeue([tag()], boolean(), state()) -> {[rabbit_types:msg_id()], state()}.
requeue(Tags, Failed, State) -> requeued(Tags, reply(?INNER:requeue(Tags, Failed, inner(State)), State)).

requeued(Tags, {Ids, #dedup{unacked = Unacked} = State}) -> {Ids, State#dedup{unacked = maps:without(Tags, Unacked)}};
requeued(_Tags, Reply) -> Reply.

%% A purge spares unacknowledged messages, so their keys stay.
-spec purge(state()) -> {non_neg_integer(), state()}.
purge(#dedup{inner = Inner, keys = Keys, unacked = Unacked} = State) ->
    ets:delete_all_objects(Keys),
    [claim(Key, Keys) || _ := Key <- Unacked],
    {Count, Next} = ?INNER:purge(Inner),
    {Count, State#dedup{inner = Next}};
purge(Inner) ->
    ?INNER:purge(Inner).

-spec purge_acks(state()) -> state().
purge_acks(#dedup{inner = Inner, keys = Keys, unacked = Unacked} = State) ->
    [release(Key, Keys) || _ := Key <- Unacked],
    State#dedup{inner = ?INNER:purge_acks(Inner), unacked = #{}};
purge_acks(Inner) ->
    ?INNER:purge_acks(Inner).

%% Keys

hand_out(_AckRequired, _Tag, none, State) ->
    State;
hand_out(true, Tag, Key, #dedup{unacked = Unacked} = State) ->
    State#dedup{unacked = Unacked#{Tag => Key}};
hand_out(false, _Tag, Key, #dedup{keys = Keys} = State) ->
    release(Key, Keys),
    State.

claim(none, _Keys) -> 0;
claim(Key, Keys) -> ets:update_counter(Keys, Key, 1, {Key, 0}).

%% The key is absent if its message was stored before a policy switched deduplication on.
release(Key, Keys) ->
    case ets:take(Keys, Key) of
        [{_, Count}] when Count > 1 -> ets:insert(Keys, {Key, Count - 1});
        _ -> true
    end.

%% The rest is passed on unchanged.

-spec start(rabbit_types:vhost(), [rabbit_amqqueue:name()]) -> {ok, term()}.
start(VHost, Names) -> ?INNER:start(VHost, Names).

-spec stop(rabbit_types:vhost()) -> ok.
stop(VHost) -> ?INNER:stop(VHost).

-spec terminate(term(), state()) -> state().
terminate(Reason, State) -> wrap(?INNER:terminate(Reason, inner(State)), State).

-spec delete_and_terminate(term(), state()) -> state().
delete_and_terminate(Reason, State) -> wrap(?INNER:delete_and_terminate(Reason, inner(State)), State).

-spec delete_crashed(amqqueue:amqqueue()) -> ok.
delete_crashed(Queue) -> ?INNER:delete_crashed(Queue).

%% Releases nothing: a discarded message made no claim, and a refused duplicate comes here too.
-spec discard(mc:state(), pid(), state()) -> state().
discard(Message, Channel, State) -> wrap(?INNER:discard(Message, Channel, inner(State)), State).

-spec drain_confirmed(state()) -> {[rabbit_types:msg_id()], state()}.
drain_confirmed(State) -> reply(?INNER:drain_confirmed(inner(State)), State).

-spec ackfold(visitor(Acc), Acc, state(), [tag()]) -> {Acc, state()}.
ackfold(Visit, Acc, State, Tags) -> reply(?INNER:ackfold(Visit, Acc, inner(State), Tags), State).

-spec ackfold(visitor(Acc), Acc, state(), [tag()], boolean()) -> {Acc, state()}.
ackfold(Visit, Acc, State, Tags, Failed) -> reply(?INNER:ackfold(Visit, Acc, inner(State), Tags, Failed), State).

-spec fold(fun(), Acc, state()) -> {Acc, state()}.
fold(Visit, Acc, State) -> reply(?INNER:fold(Visit, Acc, inner(State)), State).

-spec len(state()) -> non_neg_integer().
len(State) -> ?INNER:len(inner(State)).

-spec is_empty(state()) -> boolean().
is_empty(State) -> ?INNER:is_empty(inner(State)).

-spec depth(state()) -> non_neg_integer().
depth(State) -> ?INNER:depth(inner(State)).

-spec info(atom(), state()) -> term().
info(Item, State) -> ?INNER:info(Item, inner(State)).

-spec msg_rates(state()) -> {float(), float()}.
msg_rates(State) -> ?INNER:msg_rates(inner(State)).

-spec update_rates(state()) -> state().
update_rates(State) -> wrap(?INNER:update_rates(inner(State)), State).

-spec needs_timeout(state()) -> false | timed | idle.
needs_timeout(State) -> ?INNER:needs_timeout(inner(State)).

-spec timeout(state()) -> state().
timeout(State) -> wrap(?INNER:timeout(inner(State)), State).

-spec handle_pre_hibernate(state()) -> state().
handle_pre_hibernate(State) -> wrap(?INNER:handle_pre_hibernate(inner(State)), State).

-spec resume(state()) -> state().
resume(State) -> wrap(?INNER:resume(inner(State)), State).

-spec set_queue_version(pos_integer(), state()) -> state().
set_queue_version(Version, State) -> wrap(?INNER:set_queue_version(Version, inner(State)), State).

-spec set_queue_mode(atom(), state()) -> state().
set_queue_mode(Mode, State) -> wrap(?INNER:set_queue_mode(Mode, inner(State)), State).

-spec zip_msgs_and_acks([{mc:state(), properties()}], [tag()], Acc, state()) -> Acc.
zip_msgs_and_acks(Messages, Tags, Acc, State) -> ?INNER:zip_msgs_and_acks(Messages, Tags, Acc, inner(State)).

%% What a crash report shows.
-spec format_state(state()) -> term().
format_state(State) -> ?INNER:format_state(inner(State)).

inner(#dedup{inner = Inner}) -> Inner;
inner(Inner) -> Inner.

wrap(Inner, #dedup{} = State) -> State#dedup{inner = Inner};
wrap(Inner, _) -> Inner.

reply({Result, Inner}, #dedup{} = State) -> {Result, State#dedup{inner = Inner}};
reply(Reply, _) -> Reply.
