%% Tells a running classic queue when a policy switches its deduplication on or off.
-module(oncemq_dedup_policy).

-behaviour(rabbit_queue_decorator).

-export([active_for/1, policy_changed/2, startup/1, shutdown/1, consumer_state_changed/3]).

-spec active_for(amqqueue:amqqueue()) -> boolean().
active_for(Queue) ->
    amqqueue:is_classic(Queue) andalso rabbit_policy:get(<<"x-message-deduplication">>, Queue) =:= true.

%% RabbitMQ calls this if the decorator was active before the change, or is after it.
-spec policy_changed(amqqueue:amqqueue(), amqqueue:amqqueue()) -> ok.
policy_changed(_Before, Queue) -> oncemq_dedup_queue:policy_changed(Queue).

-spec startup(amqqueue:amqqueue()) -> ok.
startup(_Queue) -> ok.

-spec shutdown(amqqueue:amqqueue()) -> ok.
shutdown(_Queue) -> ok.

-spec consumer_state_changed(amqqueue:amqqueue(), integer(), boolean()) -> ok.
consumer_state_changed(_Queue, _MaxActivePriority, _IsEmpty) -> ok.
