%% Publishes to a gate's target as a channel would, and reports each confirm or refusal to the gate server.
%%
%% It is a process of its own because RabbitMQ's quorum queue client blocks while the queue has no leader. When it
%% exits, the server nacks whatever it had not answered.
-module(oncemq_dedup_gate_writer).

-export([start_link/1, write/2]).
-export([loop/3]).

-define(HEAP_WORDS, 50000).
-define(IDLE_MS, 1000).

-spec start_link(rabbit_amqqueue:name()) -> pid().
start_link(Target) ->
    Server = self(),
    spawn_link(fun() ->
        %% Fewer garbage collections under load. An idle writer hibernates, which gives the memory back.
        process_flag(min_heap_size, ?HEAP_WORDS),
        maybe
            {ok, Queue} ?= rabbit_amqqueue:lookup(Target),
            true ?= amqqueue:is_quorum(Queue),
            {ok, Client} ?= rabbit_quorum_queue:init(Queue),
            loop(Server, Queue, Client)
        end
    end).

%% The server gets {written, Writer, Outcome, Ids} in answer.
-spec write(pid(), [{Id :: integer(), mc:state()}]) -> ok.
write(Writer, Messages) ->
    Writer ! {write, Messages},
    ok.

-spec loop(pid(), amqqueue:amqqueue(), rabbit_fifo_client:state()) -> no_return().
loop(Server, Queue, Client) ->
    receive
        {write, Messages} ->
            Deliver = fun({Id, Message}, Before) ->
                {[{_, After}], Actions} = rabbit_quorum_queue:deliver([{Queue, Before}], Message, #{correlation => Id}),
                report(Server, {ok, After, Actions})
            end,
            loop(Server, Queue, lists:foldl(Deliver, Client, Messages));
        {'$gen_cast', {queue_event, Name, Event}} ->
            loop(Server, Queue, report(Server, rabbit_quorum_queue:handle_event(Name, Event, Client)));
        _Other ->
            loop(Server, Queue, Client)
    after ?IDLE_MS ->
        erlang:hibernate(?MODULE, loop, [Server, Queue, Client])
    end.

%% `block` and `unblock` are not passed on: each publisher is blocked by its own count of unanswered messages.
report(Server, {ok, Client, Actions}) ->
    [
        Server ! {written, self(), Outcome, Ids}
     || Action <- Actions, {Outcome, Ids} <- [oncemq_dedup_series:outcome(Action)]
    ],
    Client;
report(_Server, EndOfQueueOrError) ->
    exit({shutdown, EndOfQueueOrError}).
