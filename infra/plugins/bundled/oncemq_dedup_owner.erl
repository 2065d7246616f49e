%% One node owns the keys of an exchange, and every node asks it. This process holds the caches that its node owns.
%%
%% Only an answer from a cache drops a message. No owner, no answer in time, a cache that has just gone: all route it.
-module(oncemq_dedup_owner).

-behaviour(gen_server).

-export([start_link/0, claim/4]).
-export([init/1, handle_call/3, handle_cast/2, handle_info/2]).

%% {Id, Cache, CreatedAt}
-define(CACHES, oncemq_dedup_caches).
-define(ANSWER_MS, 2000).
-define(TICK_MS, 1000).
%% A claim can arrive before this node's copy of the metadata has the exchange.
-define(GRACE_MS, 5000).

-spec start_link() -> gen_server:start_ret().
start_link() ->
    %% Publishers on other nodes wait for each answer, and the work for one is tiny.
    gen_server:start_link({local, ?MODULE}, ?MODULE, [], [{spawn_opt, [{priority, high}]}]).

%% Runs in the process that routes the message.
-spec claim(oncemq_dedup_exchange:id(), pos_integer(), oncemq_dedup_fields:key(), oncemq_dedup_cache:ttl()) ->
    first | duplicate | unknown.
claim(Id, Size, Key, Ttl) ->
    Here = whereis(?MODULE),
    try
        Owner = oncemq_dedup_peers:owner(Id),
        Verdict =
            case Owner =:= Here andalso ets:lookup(?CACHES, Id) of
                [{_, Cache, _}] -> oncemq_dedup_cache:claim(Cache, Key, Ttl, Here);
                _ when Owner =:= none -> unknown;
                _ -> ask(Owner, {claim, Id, Size, Key, Ttl, Here, os:system_time(millisecond)})
            end,
        confirm(Verdict, [Here, Owner])
    catch
        %% A table is gone: the cache was just freed, or this node is stopping.
        error:badarg -> unknown
    end.

%% A publisher can notice that its node is lost, and send the message again, before the owner notices. So a copy is
%% dropped only if the node that received the first one has answered since the copy arrived.
confirm({duplicate, Witness}, Answered) ->
    IsThere =
        lists:member(Witness, Answered) orelse
            (oncemq_dedup_peers:is_alive(Witness) andalso ask(Witness, ping) =:= pong),
    case IsThere of
        true -> duplicate;
        false -> unknown
    end;
confirm(Verdict, _Answered) ->
    Verdict.

%% Not gen_server:call, whose monitor doubles the traffic between nodes. The alias keeps a late answer out of the
%% caller's mailbox, where it would crash a channel.
ask(Peer, Question) ->
    Alias = alias([reply]),
    Wait =
        case oncemq_dedup_peers:send(Peer, {ask, Alias, Question}) of
            ok -> ?ANSWER_MS;
            _ -> 0
        end,
    receive
        {Alias, Answer} -> Answer
    after Wait ->
        unalias(Alias),
        receive
            {Alias, Answer} -> Answer
        after 0 ->
            oncemq_dedup_peers:suspect(Peer),
            unknown
        end
    end.

-spec init([]) -> {ok, none}.
init([]) ->
    ?CACHES = ets:new(?CACHES, [named_table, {read_concurrency, true}]),
    ok = oncemq_dedup_peers:join(),
    erlang:send_after(?TICK_MS, self(), tick),
    {ok, none}.

-spec handle_info(term(), none) -> {noreply, none}.
handle_info({ask, Alias, {claim, Id, Size, Key, Ttl, Via, SentAt}}, none) ->
    Verdict = oncemq_dedup_cache:claim(cache(Id, Size), Key, remaining(Ttl, SentAt), Via),
    oncemq_dedup_peers:send(Alias, {Alias, Verdict}),
    {noreply, none};
handle_info({ask, Alias, ping}, none) ->
    oncemq_dedup_peers:send(Alias, {Alias, pong}),
    {noreply, none};
handle_info({heartbeat, Peer}, none) ->
    oncemq_dedup_peers:heard(Peer),
    {noreply, none};
handle_info(tick, none) ->
    oncemq_dedup_peers:beat(),
    lists:foreach(fun tidy/1, ets:tab2list(?CACHES)),
    erlang:send_after(?TICK_MS, self(), tick),
    {noreply, none};
handle_info(_Other, none) ->
    {noreply, none}.

-spec handle_call(term(), gen_server:from(), none) -> {reply, unknown, none}.
handle_call(_Request, _From, none) -> {reply, unknown, none}.

-spec handle_cast(term(), none) -> {noreply, none}.
handle_cast(_Request, none) -> {noreply, none}.

cache(Id, Size) ->
    case ets:lookup(?CACHES, Id) of
        [{_, Cache, _}] ->
            Cache;
        [] ->
            Cache = oncemq_dedup_cache:new(Size),
            ets:insert(?CACHES, {Id, Cache, erlang:monotonic_time(millisecond)}),
            ok = oncemq_dedup_peers:hold(Id),
            Cache
    end.

%% A claim that waited out a pause must not start its window late. Clocks that disagree can only shorten it.
remaining(infinity, _SentAt) -> infinity;
remaining(Ttl, SentAt) -> Ttl - max(0, os:system_time(millisecond) - SentAt).

tidy({Id, Cache, CreatedAt}) ->
    IsYoung = erlang:monotonic_time(millisecond) - CreatedAt < ?GRACE_MS,
    case IsYoung orelse (oncemq_dedup_exchange:exists(Id) andalso oncemq_dedup_peers:owner(Id) =:= self()) of
        true ->
            oncemq_dedup_cache:expire(Cache);
        false ->
            oncemq_dedup_peers:let_go(Id),
            ets:delete(?CACHES, Id),
            oncemq_dedup_cache:delete(Cache)
    end.
