%% Copies all of a target's keys from one other node, a page at a time.
%%
%% That node sends its later keys by itself. So the process then waits, and exits when the connection is lost and
%% keys may have been missed. The gate server starts another once the node answers again.
-module(oncemq_dedup_gate_fetcher).

-export([start_link/3]).

-define(PAGE_TIMEOUT_MS, 2000).

-spec start_link(Peer :: pid(), rabbit_amqqueue:name(), Stamp :: binary()) -> pid().
start_link(Peer, Target, Stamp) ->
    Server = self(),
    spawn_link(fun() ->
        Monitor = monitor(process, Peer),
        fetch(Server, node(Peer), Target, Stamp, first),
        receive
            {'DOWN', Monitor, _, _, _} -> ok
        end
    end).

fetch(_Server, _Node, _Target, _Stamp, done) ->
    ok;
fetch(Server, Node, Target, Stamp, Cursor) ->
    oncemq_dedup_gate_registry:send(Node, Target, {fetch, Stamp, self(), Cursor}),
    receive
        {page, Batches, Next} ->
            ok = gen_server:call(Server, {fetched, Stamp, Batches}, infinity),
            fetch(Server, Node, Target, Stamp, Next)
    after ?PAGE_TIMEOUT_MS ->
        exit(normal)
    end.
