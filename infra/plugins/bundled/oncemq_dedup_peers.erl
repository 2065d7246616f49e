%% Which nodes can be relied on, and which of them owns an exchange's keys.
%%
%% A node is represented by its oncemq_dedup_owner process, so one that restarts counts as another. `pg` spreads
%% the membership and notices a node that dies. For one that goes silent it would wait a minute, hence the heartbeats.
-module(oncemq_dedup_peers).

-export([start_link/0, join/0, hold/1, let_go/1, owner/1, others/0, is_alive/1, suspect/1, heard/1, beat/0, send/2]).

-define(SCOPE, ?MODULE).
%% {Peer, Count}: how many of our own heartbeats have passed since the peer's last one.
-define(MISSED, oncemq_dedup_missed).
-define(MAX_MISSED, 5).

-type id() :: oncemq_dedup_exchange:id().

-spec start_link() -> {ok, pid()} | {error, term()}.
start_link() ->
    pg:start_link(?SCOPE).

-spec join() -> ok.
join() ->
    ?MISSED = ets:new(?MISSED, [named_table, public, {read_concurrency, true}]),
    pg:join(?SCOPE, nodes, self()).

-spec hold(id()) -> ok.
hold(Id) ->
    pg:join(?SCOPE, Id, self()).

-spec let_go(id()) -> ok | not_joined.
let_go(Id) ->
    pg:leave(?SCOPE, Id, self()).

%% A node that holds the keys keeps them, so nothing is forgotten when another node joins or returns. When none
%% does, or several do after a partition, all nodes make the same choice without having to talk.
-spec owner(id()) -> pid() | none.
owner(Id) ->
    case answering(Id) of
        [Holder] -> Holder;
        [] -> choose(Id, answering(nodes));
        Holders -> choose(Id, Holders)
    end.

choose(_Id, []) -> none;
choose(Id, Peers) -> element(2, lists:max([{erlang:phash2({Id, node(Peer)}), Peer} || Peer <- Peers])).

%% The other nodes that answer.
-spec others() -> [pid()].
others() ->
    [Peer || Peer <- answering(nodes), node(Peer) =/= node()].

-spec is_alive(pid()) -> boolean().
is_alive(Peer) ->
    lists:member(Peer, answering(nodes)).

answering(Group) ->
    [Peer || Peer <- pg:get_members(?SCOPE, Group), ets:lookup_element(?MISSED, Peer, 2, 0) < ?MAX_MISSED].

%% The peer is passed over until its next heartbeat.
-spec suspect(pid()) -> true.
suspect(Peer) ->
    ets:insert(?MISSED, {Peer, ?MAX_MISSED}).

-spec heard(pid()) -> true.
heard(Peer) ->
    ets:delete(?MISSED, Peer).

%% Counts beats and not time, so that a node that was itself paused does not blame the others.
-spec beat() -> ok.
beat() ->
    Peers = pg:get_members(?SCOPE, nodes),
    [ets:delete(?MISSED, Gone) || {Gone, _} <- ets:tab2list(?MISSED), not lists:member(Gone, Peers)],
    lists:foreach(
        fun(Peer) ->
            ets:update_counter(?MISSED, Peer, 1, {Peer, 0}),
            send(Peer, {heartbeat, self()})
        end,
        Peers
    ).

%% A plain send would block once the buffer to a silent node is full.
-spec send(pid() | reference() | {atom(), node()}, term()) -> ok | nosuspend | noconnect.
send(To, Message) ->
    erlang:send(To, Message, [noconnect, nosuspend]).
