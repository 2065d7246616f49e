%% Keeps one gate server running on this node for each queue that has a gate, and passes other nodes' messages to it.
-module(oncemq_dedup_gate_registry).

-behaviour(gen_server).

-export([start_link/0, server/1, usage/1, send/3, refresh/1, watch/1, unwatch/1]).
-export([init/1, handle_call/3, handle_cast/2, handle_info/2]).

%% {Target, Server, Keys}
-define(SERVERS, ?MODULE).
-define(SCAN_MS, 5000).

-type name() :: rabbit_amqqueue:name().
%% The publishing processes that hold state for a gate.
-type watchers() :: #{{pid(), Gate :: name()} => reference()}.

-spec start_link() -> gen_server:start_ret().
start_link() -> gen_server:start_link({local, ?MODULE}, ?MODULE, [], []).

%% `none` if the target has no gate any more, or this node is stopping.
-spec server(name()) -> pid() | none.
server(Target) ->
    try
        maybe
            none ?= running(Target),
            ok = gen_server:call(?MODULE, scan, infinity),
            running(Target)
        end
    catch
        error:badarg -> none;
        exit:_ -> none
    end.

running(Target) -> ets:lookup_element(?SERVERS, Target, 2, none).

%% How many keys this node holds for the target, and their memory.
-spec usage(name()) -> #{keys := non_neg_integer(), bytes := non_neg_integer()}.
usage(Target) ->
    try
        oncemq_dedup_gate_keys:usage(ets:lookup_element(?SERVERS, Target, 3))
    catch
        error:badarg -> #{keys => 0, bytes => 0}
    end.

%% To the target's server on another node. Never blocks, and may be lost.
-spec send(node(), name(), term()) -> ok.
send(Node, Target, Message) ->
    _ = oncemq_dedup_peers:send({?MODULE, Node}, {for, Target, Message}),
    ok.

%% Looks for new and deleted gates, after waiting this long at most for the metadata to catch up.
-spec refresh(timeout()) -> ok.
refresh(CatchUpMs) ->
    _ = CatchUpMs > 0 andalso oncemq_dedup_gate_target:catch_up(CatchUpMs),
    gen_server:call(?MODULE, scan, infinity).

%% The caller gets the queue event `gate_deleted` at each scan that does not find the gate.
-spec watch(name()) -> ok.
watch(Gate) -> gen_server:cast(?MODULE, {watch, {self(), Gate}}).

-spec unwatch(name()) -> ok.
unwatch(Gate) -> gen_server:cast(?MODULE, {unwatch, {self(), Gate}}).

-spec init([]) -> {ok, watchers()}.
init([]) ->
    process_flag(trap_exit, true),
    ?SERVERS = ets:new(?SERVERS, [named_table, {read_concurrency, true}]),
    erlang:send_after(?SCAN_MS, self(), scan),
    {ok, #{}}.

-spec handle_call(scan, gen_server:from(), watchers()) -> {reply, ok, watchers()}.
handle_call(scan, _From, Watchers) -> {reply, scan(Watchers), Watchers}.

-spec handle_cast({watch | unwatch, {pid(), name()}}, watchers()) -> {noreply, watchers()}.
handle_cast({watch, {Pid, _} = Watcher}, Watchers) when not is_map_key(Watcher, Watchers) ->
    {noreply, Watchers#{Watcher => monitor(process, Pid, [{tag, {watcher_down, Watcher}}])}};
handle_cast({unwatch, Watcher}, Watchers) when is_map_key(Watcher, Watchers) ->
    demonitor(map_get(Watcher, Watchers), [flush]),
    {noreply, maps:remove(Watcher, Watchers)};
handle_cast(_Repeated, Watchers) ->
    {noreply, Watchers}.

-spec handle_info(term(), watchers()) -> {noreply, watchers()}.
handle_info({for, Target, Message}, Watchers) ->
    case running(Target) of
        none -> oncemq_dedup_gate_server:answer_without_server(Message);
        Server -> Server ! Message
    end,
    {noreply, Watchers};
handle_info(scan, Watchers) ->
    erlang:send_after(?SCAN_MS, self(), scan),
    scan(Watchers),
    {noreply, Watchers};
handle_info({{watcher_down, Watcher}, _, _, _, _}, Watchers) ->
    {noreply, maps:remove(Watcher, Watchers)};
handle_info({'EXIT', Server, _Reason}, Watchers) ->
    ets:match_delete(?SERVERS, {'_', Server, '_'}),
    {noreply, Watchers};
handle_info(_Other, Watchers) ->
    {noreply, Watchers}.

scan(Watchers) ->
    Gates = oncemq_dedup_gate:list(),
    Limits = maps:fold(fun add_limits/3, #{}, Gates),
    maps:foreach(fun ensure_server/2, Limits),
    [
        begin
            ets:delete(?SERVERS, Target),
            oncemq_dedup_gate_server:retire(Server)
        end
     || {Target, Server, _} <- ets:tab2list(?SERVERS), not is_map_key(Target, Limits)
    ],
    [
        gen_server:cast(Pid, {queue_event, Gate, gate_deleted})
     || {Pid, Gate} := _ <- Watchers, not is_map_key(Gate, Gates)
    ],
    ok.

%% The gates of one target share its keys, so the keys are kept for the most demanding of them.
add_limits(_Gate, #{target := Target, window_ms := Window, max_keys := MaxKeys}, Limits) ->
    {OtherWindow, OtherMaxKeys} = maps:get(Target, Limits, {0, 0}),
    Limits#{Target => {max(Window, OtherWindow), max(MaxKeys, OtherMaxKeys)}}.

ensure_server(Target, Limits) ->
    case running(Target) of
        none ->
            {Server, Keys} = oncemq_dedup_gate_server:start_link(Target, Limits),
            ets:insert(?SERVERS, {Target, Server, Keys});
        Server ->
            oncemq_dedup_gate_server:set_limits(Server, Limits)
    end.
