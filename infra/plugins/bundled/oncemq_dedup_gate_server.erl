%% Decides, for one target on one node, which messages are forwarded. It never blocks.
%%
%% It works in rounds. A round takes every message that has arrived, asks each other node once about their keys, and
%% then settles each message, in order of arrival:
%%
%%   the key was confirmed inside the window    the message is a duplicate, and is acked
%%   a message with the key is being written    the message waits, and is judged again after that answer
%%   otherwise                                  the message is written. Its confirm adds the key, on every node
%%
%% The ack of a new key waits until a second node has that key, so the key outlives the node that acked it.
%%
%% When two nodes ask about one key at the same time, the node whose name sorts first goes ahead. A node that does not
%% answer is left out, which can only let a duplicate through.
-module(oncemq_dedup_gate_server).

-behaviour(gen_server).

-export([start_link/2, set_limits/2, retire/1, new_publish/4, submit/2, answer_without_server/1]).
-export([init/1, handle_call/3, handle_cast/2, handle_info/2, format_status/1]).
-export_type([publish/0]).

-define(TICK_MS, 1000).
%% How long another node may take to answer, and how often a round looks whether that node is still there.
-define(ANSWER_MS, 2000).
-define(ANSWER_POLL_MS, 50).
%% How soon a key that another node is writing is asked about again.
-define(RETRY_MS, 5).
%% Long enough for the metadata store to elect a leader.
-define(STAMP_MS, 10000).
-define(DEFAULT_CONFIRM_TIMEOUT_MS, 30000).
-define(BUSY_WRITES, 64).
-define(HEAP_WORDS, 50000).

-record(publish, {
    id :: integer(),
    reply_to :: reply_to(),
    key :: key() | none,
    window_ms :: pos_integer(),
    message :: mc:state() | written,
    arrived_at :: integer()
}).

-record(round, {
    id :: reference(),
    timer :: reference(),
    started_at :: integer(),
    publishes :: [#publish{}],
    %% `busy` once another node is known to be writing the key, or to go ahead of this one.
    keys :: #{key() => free | busy},
    unanswered :: [Peer :: pid()]
}).

-record(state, {
    target :: rabbit_amqqueue:name(),
    stamp = missing :: stamp(),
    limits :: limits(),
    keys :: oncemq_dedup_gate_keys:keys(),
    %% For the next round, newest first.
    inbox = [] :: [#publish{}],
    inbox_size = 0 :: non_neg_integer(),
    %% For the next round too, ahead of the inbox, oldest first.
    held = [] :: [#publish{}],
    round = idle :: idle | scheduled | stamping | #round{},
    retry_scheduled = false :: boolean(),
    writer = none :: pid() | none,
    writer_refused = false :: boolean(),
    writes = #{} :: #{Id :: integer() => {#publish{}, stamp()}},
    %% The keys of those writes, each with the copies that wait for it, newest first.
    waiting = #{} :: #{key() => [#publish{}]},
    %% Stored, and acked once another node has their keys.
    replicating = #{} :: #{reference() => [#publish{}]},
    %% Duplicates under `stamp` that are not yet acked, and whether a check of earlier ones is under way.
    duplicates = [] :: [#publish{}],
    checking = false :: boolean(),
    fetchers = #{} :: #{Peer :: pid() => pid()},
    retired = false :: boolean()
}).

-opaque publish() :: #publish{}.
-type key() :: oncemq_dedup_gate_keys:key().
-type stamp() :: oncemq_dedup_gate_target:stamp().
-type limits() :: {WindowMs :: pos_integer(), MaxKeys :: pos_integer()}.
-type reply_to() :: {pid(), Gate :: rabbit_amqqueue:name()} | none.

-spec start_link(rabbit_amqqueue:name(), limits()) -> {pid(), oncemq_dedup_gate_keys:keys()}.
start_link(Target, Limits) ->
    {ok, Server} = gen_server:start_link(?MODULE, {Target, Limits}, []),
    {Server, gen_server:call(Server, keys, infinity)}.

-spec set_limits(pid(), limits()) -> ok.
set_limits(Server, Limits) -> gen_server:cast(Server, {limits, Limits}).

%% The server stops once it has answered every publish.
-spec retire(pid()) -> ok.
retire(Server) -> gen_server:cast(Server, retire).

%% Once it is submitted, the publisher gets the queue event {answered, Outcome, Ids} with this id.
-spec new_publish(reply_to(), key() | none, pos_integer(), mc:state()) -> {Id :: integer(), publish()}.
new_publish(ReplyTo, Key, Window, Message) ->
    Id = erlang:unique_integer([monotonic]),
    {Id, #publish{id = Id, reply_to = ReplyTo, key = Key, window_ms = Window, message = Message, arrived_at = clock()}}.

-spec submit(pid(), NewestFirst :: [publish()]) -> ok.
submit(Server, Publishes) ->
    Server ! {publishes, Publishes},
    ok.

%% A node that does not know the gate yet has no keys, and must not keep the asking node waiting.
-spec answer_without_server(term()) -> term().
answer_without_server({ask, Stamp, From, Round, _Keys}) ->
    oncemq_dedup_peers:send(From, {answer, Stamp, node(), Round, []});
answer_without_server({confirmed, _Stamp, From, Id, _Batch}) ->
    oncemq_dedup_peers:send(From, {replicated, Id});
answer_without_server(_Other) ->
    ok.

-spec init({rabbit_amqqueue:name(), limits()}) -> {ok, #state{}}.
init({Target, Limits}) ->
    process_flag(trap_exit, true),
    %% Fewer garbage collections under load. The server hibernates after each tick, which gives the memory back.
    process_flag(min_heap_size, ?HEAP_WORDS),
    erlang:send_after(?TICK_MS, self(), tick),
    {ok, follow_target(#state{target = Target, limits = Limits, keys = oncemq_dedup_gate_keys:new()})}.

-spec handle_call(term(), gen_server:from(), #state{}) -> {reply, term(), #state{}}.
handle_call(keys, _From, #state{keys = Keys} = State) ->
    {reply, Keys, State};
handle_call({fetched, Stamp, Batches}, _From, State) ->
    {reply, ok, merge(Stamp, Batches, State)}.

-spec handle_cast({limits, limits()} | retire, #state{}) -> {noreply, #state{}}.
handle_cast({limits, Limits}, State) -> {noreply, State#state{limits = Limits}};
handle_cast(retire, State) -> {noreply, State#state{retired = true}}.

-spec handle_info(term(), #state{}) ->
    {noreply, #state{}} | {noreply, #state{}, hibernate} | {stop, shutdown, #state{}}.
handle_info(tick, #state{retired = true, round = idle, held = [], checking = false} = State) when
    map_size(State#state.writes) =:= 0, map_size(State#state.replicating) =:= 0
->
    {stop, shutdown, State};
handle_info(tick, State) ->
    erlang:send_after(?TICK_MS, self(), tick),
    {noreply, schedule(trim(start_fetchers(supervise_writer(follow_target(State))))), hibernate};
handle_info(Message, State) ->
    {noreply, schedule(check_duplicates(handle(Message, State)))}.

%% Keeps message bodies out of a crash report.
-spec format_status(gen_server:format_status()) -> gen_server:format_status().
format_status(#{state := #state{target = Target}} = Status) ->
    maps:with(maps:keys(Status), Status#{state := Target, message => hidden}).

%% From this node
handle({publishes, Publishes}, #state{inbox = Inbox, inbox_size = Size} = State) ->
    State#state{inbox = Publishes ++ Inbox, inbox_size = Size + length(Publishes)};
handle(start_round, State) ->
    start_round(follow_target(State));
handle(retry, #state{round = idle} = State) ->
    start_round(follow_target(State#state{retry_scheduled = false}));
handle(retry, State) ->
    State#state{retry_scheduled = false};
handle({timeout, Timer, poll}, #state{round = #round{timer = Timer} = Round} = State) ->
    poll_peers(Round, State);
handle({written, Writer, Outcome, Ids}, #state{writer = Writer} = State) ->
    finish_writes(Outcome, Ids, State);
handle({'EXIT', Writer, _Reason}, #state{writer = Writer} = State) ->
    stop_writer(State);
handle({'EXIT', Pid, _Reason}, #state{fetchers = Fetchers} = State) ->
    State#state{fetchers = #{Peer => Fetcher || Peer := Fetcher <- Fetchers, Fetcher =/= Pid}};
handle({current_stamp, stamping, Stamp}, #state{held = Held} = State) when not is_binary(Stamp) ->
    decide(#{}, without_keys(Held), State#state{held = []});
handle({current_stamp, stamping, _Stamp}, State) ->
    start_round(follow_target(State));
handle({current_stamp, {JudgedUnder, Duplicates}, Stamp}, State) ->
    finish_check(JudgedUnder, Stamp, Duplicates, State#state{checking = false});
%% From other nodes
handle({ask, Stamp, From, Round, Packed}, Before) ->
    {Known, State} =
        case follow_peer(Stamp, Before) of
            #state{stamp = Stamp} = Same -> report_keys(node(From), oncemq_dedup_gate_keys:unpack(Packed), Same);
            Other -> {[], Other}
        end,
    _ = oncemq_dedup_peers:send(From, {answer, Stamp, node(), Round, Known}),
    State;
handle({answer, Stamp, Node, Id, Known}, #state{round = #round{id = Id} = Round} = State) ->
    #round{keys = Keys, unanswered = Unanswered} = Round,
    Answered = Round#round{
        keys = maps:merge(Keys, #{Key => busy || {busy, Key} <- Known}),
        unanswered = [Peer || Peer <- Unanswered, node(Peer) =/= Node]
    },
    continue_round(Answered, merge(Stamp, [Batch || {Time, _} = Batch <- Known, Time =/= busy], State));
handle({confirmed, Stamp, From, Id, Batch}, State) ->
    _ = oncemq_dedup_peers:send(From, {replicated, Id}),
    merge(Stamp, [Batch], follow_peer(Stamp, State));
handle({replicated, Id}, #state{replicating = Replicating} = State) when is_map_key(Id, Replicating) ->
    answer(settled, map_get(Id, Replicating)),
    State#state{replicating = maps:remove(Id, Replicating)};
handle({fetch, Stamp, From, Cursor}, Before) ->
    #state{stamp = Own, keys = Keys} = State = follow_peer(Stamp, Before),
    maybe
        Stamp ?= Own,
        {Batches, Next} = oncemq_dedup_gate_keys:page(Cursor, Keys),
        oncemq_dedup_peers:send(From, {page, Batches, Next})
    end,
    State;
handle(_Late, State) ->
    State.

%% Rounds

%% While the target is busy with many more writes, a few publishes gain nothing by going at once. They wait for more to
%% join them, or for the next confirm, which saves messages between the nodes.
schedule(#state{round = idle, inbox_size = Size, writes = Writes} = State) when
    map_size(Writes) >= ?BUSY_WRITES, Size > 0, Size < map_size(Writes)
->
    State;
%% The message to self goes behind the publishes that are already in the mailbox, so one round takes them all.
schedule(#state{round = idle, inbox = [_ | _]} = State) ->
    self() ! start_round,
    State#state{round = scheduled};
schedule(#state{round = idle, held = [_ | _], retry_scheduled = false} = State) ->
    erlang:send_after(?RETRY_MS, self(), retry),
    State#state{retry_scheduled = true};
schedule(State) ->
    State.

start_round(#state{held = Held, inbox = Inbox, stamp = Stamp} = Before) ->
    Overdue = overdue_before(),
    IsLate = fun(#publish{arrived_at = At}) -> At < Overdue end,
    {Late, Publishes} = lists:partition(IsLate, Held ++ lists:reverse(Inbox)),
    answer(down, Late),
    State = Before#state{held = [], inbox = [], inbox_size = 0, round = idle},
    case Stamp of
        missing ->
            answer(down, Publishes),
            State;
        unstamped ->
            request_stamp(stamping, State),
            State#state{held = Publishes, round = stamping};
        _ ->
            ask_peers(Publishes, State)
    end.

ask_peers(Publishes, #state{target = Target, stamp = Stamp} = State) ->
    Keys = #{Key => free || #publish{key = Key} <- Publishes, Key =/= none},
    case map_size(Keys) > 0 andalso oncemq_dedup_peers:others() of
        [_ | _] = Peers ->
            Id = make_ref(),
            Question = {ask, Stamp, self(), Id, oncemq_dedup_gate_keys:pack(maps:keys(Keys))},
            [oncemq_dedup_gate_registry:send(node(Peer), Target, Question) || Peer <- Peers],
            State#state{
                round = #round{
                    id = Id,
                    timer = poll_timer(),
                    started_at = clock(),
                    publishes = Publishes,
                    keys = Keys,
                    unanswered = Peers
                }
            };
        _ ->
            decide(Keys, Publishes, State)
    end.

poll_timer() -> erlang:start_timer(?ANSWER_POLL_MS, self(), poll).

poll_peers(#round{started_at = StartedAt, unanswered = Unanswered} = Round, State) ->
    [oncemq_dedup_peers:suspect(Peer) || clock() - StartedAt >= ?ANSWER_MS, Peer <- Unanswered],
    Alive = lists:filter(fun oncemq_dedup_peers:is_alive/1, Unanswered),
    continue_round(Round#round{timer = poll_timer(), unanswered = Alive}, State).

continue_round(#round{unanswered = [], timer = Timer, keys = Keys, publishes = Publishes}, State) ->
    erlang:cancel_timer(Timer, [{async, true}, {info, false}]),
    decide(Keys, Publishes, State);
continue_round(Round, State) ->
    State#state{round = Round}.

%% What this node tells another about the keys of that node's round: {busy, Key}, {ConfirmedAt, Key}, or nothing.
report_keys(Asker, Asked, #state{keys = Keys, waiting = Waiting, round = Round} = State) ->
    Confirmed = [{Time, Key} || Key <- Asked, Time <- [oncemq_dedup_gate_keys:stored_at(Key, Keys)], Time =/= none],
    Known = Confirmed ++ [{busy, Key} || Key <- Asked, is_map_key(Key, Waiting)],
    case Round of
        #round{keys = Own} when node() < Asker ->
            {Known ++ [{busy, Key} || Key <- Asked, is_map_key(Key, Own)], State};
        #round{keys = Own} ->
            %% The asker may have answered this round before it had these keys, so this node gives way by itself.
            Yielded = #{Key => busy || Key <- Asked, is_map_key(Key, Own)},
            {Known, State#state{round = Round#round{keys = maps:merge(Own, Yielded)}}};
        _ ->
            {Known, State}
    end.

decide(RoundKeys, Publishes, Before) ->
    Now = oncemq_dedup_gate_keys:now(),
    Decide = fun(#publish{id = Id, key = Key, reply_to = ReplyTo} = Publish, {ToWrite, Held, Paused, State}) ->
        #state{waiting = Waiting, duplicates = Duplicates} = State,
        %% A publisher's later messages stay behind one that is held, so that they are stored in order.
        case is_map_key(ReplyTo, Paused) orelse judge(Publish, Now, RoundKeys, State) of
            first ->
                {[{Id, Publish#publish.message} | ToWrite], Held, Paused, record_write(Publish, State)};
            duplicate ->
                {ToWrite, Held, Paused, State#state{duplicates = [Publish | Duplicates]}};
            written_here ->
                {ToWrite, Held, Paused, State#state{waiting = Waiting#{Key := [Publish | map_get(Key, Waiting)]}}};
            _WrittenElsewhereOrPaused ->
                {ToWrite, [Publish | Held], Paused#{ReplyTo => true}, State}
        end
    end,
    {ToWrite, Held, _, #state{held = Earlier} = State} = lists:foldl(Decide, {[], [], #{}, Before}, Publishes),
    write(lists:reverse(ToWrite), State#state{round = idle, held = Earlier ++ lists:reverse(Held)}).

judge(#publish{key = none}, _Now, _RoundKeys, _State) ->
    first;
judge(#publish{key = Key, window_ms = Window}, Now, RoundKeys, #state{keys = Keys, waiting = Waiting}) ->
    case oncemq_dedup_gate_keys:stored_at(Key, Keys) of
        Time when is_integer(Time), Now - Time < Window -> duplicate;
        _ when is_map_key(Key, Waiting) -> written_here;
        _ when map_get(Key, RoundKeys) =:= busy -> written_elsewhere;
        _ -> first
    end.

without_keys(Publishes) -> [Publish#publish{key = none} || Publish <- Publishes].

%% Duplicates. This node's metadata may be behind, so they are acked only after a check that the queue which
%% confirmed their keys still exists.

check_duplicates(#state{duplicates = [_ | _] = Duplicates, checking = false, stamp = Stamp} = State) ->
    request_stamp({Stamp, lists:reverse(Duplicates)}, State),
    State#state{duplicates = [], checking = true};
check_duplicates(State) ->
    State.

finish_check(Stamp, Stamp, Duplicates, State) ->
    answer(settled, Duplicates),
    State;
finish_check(_JudgedUnder, unknown, Duplicates, #state{held = Held} = State) ->
    State#state{held = without_keys(Duplicates) ++ Held};
finish_check(_JudgedUnder, _Other, Duplicates, #state{held = Held} = State) ->
    State#state{held = Duplicates ++ Held}.

%% The server gets {current_stamp, Purpose, Stamp | unknown}.
request_stamp(Purpose, #state{target = Target}) ->
    Server = self(),
    spawn(fun() ->
        Stamp =
            try
                erpc:call(node(), oncemq_dedup_gate_target, current_stamp, [Target], ?STAMP_MS)
            catch
                _:_ -> unknown
            end,
        Server ! {current_stamp, Purpose, Stamp}
    end).

%% Writing

record_write(#publish{id = Id, key = Key} = Publish, State) ->
    #state{writes = Writes, waiting = Waiting, stamp = Stamp} = State,
    State#state{
        writes = Writes#{Id => {Publish#publish{message = written}, Stamp}},
        waiting =
            case Key of
                none -> Waiting;
                _ -> Waiting#{Key => []}
            end
    }.

write([], State) ->
    State;
write(Messages, #state{writer = none, target = Target} = State) ->
    write(Messages, State#state{writer = oncemq_dedup_gate_writer:start_link(Target), writer_refused = false});
write(Messages, #state{writer = Writer} = State) ->
    oncemq_dedup_gate_writer:write(Writer, Messages),
    State.

finish_writes(Outcome, Unordered, #state{writes = Writes, waiting = Waiting, stamp = Stamp, held = Held} = Before) ->
    Ids = lists:sort(Unordered),
    Finished = [Write || Id <- Ids, #{Id := Write} <- [Writes]],
    Keys = [Key || {#publish{key = Key}, _} <- Finished, Key =/= none],
    Confirmed = [Key || Outcome =:= settled, {#publish{key = Key}, Under} <- Finished, Key =/= none, Under =:= Stamp],
    Publishes = [Publish || {Publish, _} <- Finished],
    State =
        case Confirmed of
            [] ->
                answer(Outcome, Publishes),
                Before;
            _ ->
                remember(Confirmed, Publishes, Before)
        end,
    State#state{
        writes = maps:without(Ids, Writes),
        waiting = maps:without(Keys, Waiting),
        held = [Copy || Key <- Keys, Copy <- lists:reverse(map_get(Key, Waiting))] ++ Held,
        writer_refused = Outcome =/= settled
    }.

%% A writer that the target has refused goes on refusing until it is told that there is room. That notice is lost in
%% a partition, so such a writer is replaced.
supervise_writer(#state{writes = Writes, writer_refused = true} = State) when map_size(Writes) =:= 0 ->
    stop_writer(State);
supervise_writer(#state{writes = Writes} = State) ->
    Overdue = overdue_before(),
    case [Id || Id := {#publish{arrived_at = At}, _} <- Writes, At < Overdue] of
        [] -> State;
        _ -> stop_writer(State)
    end.

stop_writer(#state{writer = none} = State) ->
    State;
stop_writer(#state{writer = Writer, writes = Writes} = State) ->
    exit(Writer, kill),
    finish_writes(down, maps:keys(Writes), State#state{writer = none}).

answer(Outcome, Publishes) ->
    ByPublisher = maps:groups_from_list(
        fun(#publish{reply_to = ReplyTo}) -> ReplyTo end, fun(#publish{id = Id}) -> Id end, Publishes
    ),
    [gen_server:cast(Pid, {queue_event, Gate, {answered, Outcome, Ids}}) || {Pid, Gate} := Ids <- ByPublisher],
    ok.

overdue_before() -> clock() - application:get_env(oncemq_dedup, gate_confirm_timeout_ms, ?DEFAULT_CONFIRM_TIMEOUT_MS).

clock() -> erlang:monotonic_time(millisecond).

%% Keys

%% Adds the keys on every node. The publishes are acked when the first other node has them, or none answers.
remember(Confirmed, Publishes, State) ->
    #state{target = Target, stamp = Stamp, keys = Keys, replicating = Replicating} = State,
    {Id, Now} = {make_ref(), oncemq_dedup_gate_keys:now()},
    Notice = {confirmed, Stamp, self(), Id, {Now, oncemq_dedup_gate_keys:pack(Confirmed)}},
    [oncemq_dedup_gate_registry:send(Node, Target, Notice) || Node <- nodes()],
    Added = trim(State#state{keys = oncemq_dedup_gate_keys:add(Now, Confirmed, Keys)}),
    case oncemq_dedup_peers:others() of
        [] ->
            answer(settled, Publishes),
            Added;
        _ ->
            erlang:send_after(?ANSWER_MS, self(), {replicated, Id}),
            Added#state{replicating = Replicating#{Id => Publishes}}
    end.

merge(Stamp, [_ | _] = Batches, #state{stamp = Stamp, keys = Keys} = State) ->
    Add = fun({Time, Packed}, Acc) -> oncemq_dedup_gate_keys:add(Time, oncemq_dedup_gate_keys:unpack(Packed), Acc) end,
    trim(State#state{keys = lists:foldl(Add, Keys, Batches)});
merge(_Stamp, _NoneOrOfAnotherQueue, State) ->
    State.

trim(#state{limits = {Window, MaxKeys}, keys = Keys} = State) ->
    State#state{keys = oncemq_dedup_gate_keys:trim(Window, MaxKeys, Keys)}.

%% Another node may have seen a change of the target first.
follow_peer(Stamp, #state{stamp = Stamp} = State) -> State;
follow_peer(_Other, State) -> follow_target(State).

follow_target(#state{target = Target, stamp = Known, keys = Keys, fetchers = Fetchers, writes = Writes} = State) ->
    case oncemq_dedup_gate_target:stamp(Target) of
        Known ->
            State;
        Stamp ->
            [exit(Fetcher, kill) || _ := Fetcher <- Fetchers],
            %% A writer that is cut off can miss the deletion of its queue.
            #state{duplicates = Duplicates, held = Held} = Reset =
                case map_size(Writes) of
                    0 -> stop_writer(State);
                    _ -> State
                end,
            start_fetchers(Reset#state{
                stamp = Stamp,
                keys = oncemq_dedup_gate_keys:clear(Keys),
                fetchers = #{},
                duplicates = [],
                held = lists:reverse(Duplicates, Held)
            })
    end.

start_fetchers(#state{target = Target, stamp = Stamp, fetchers = Fetchers} = State) ->
    Started = #{
        Peer => oncemq_dedup_gate_fetcher:start_link(Peer, Target, Stamp)
     || is_binary(Stamp), Peer <- oncemq_dedup_peers:others(), not is_map_key(Peer, Fetchers)
    },
    State#state{fetchers = maps:merge(Fetchers, Started)}.
