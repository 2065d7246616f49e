%% The x-message-deduplication exchange type: a fanout that routes a key once inside its window.
-module(oncemq_dedup_exchange).

-behaviour(rabbit_exchange_type).

-include_lib("rabbit_common/include/rabbit.hrl").

-export([description/0, serialise_events/0, route/3, validate/1, validate_binding/2]).
-export([create/2, delete/2, policy_changed/2, add_binding/3, remove_bindings/3]).
-export([assert_args_equivalence/2, info/1, info/2]).
-export([exists/1]).
-export_type([id/0]).

%% A name, and the stamp that tells this exchange from earlier ones of that name.
-opaque id() :: {rabbit_exchange:name(), binary() | undefined}.

-type exchange() :: rabbit_types:exchange().

%% The entry among the exchange's scratches, which the metadata store keeps and replicates with it.
-define(STAMP, oncemq_dedup).

-spec route(exchange(), mc:state(), rabbit_exchange:route_opts()) -> [rabbit_types:binding_destination()].
route(#exchange{name = Name} = Exchange, Message, _Options) ->
    Destinations = rabbit_router:match_routing_key(Name, ['_']),
    %% A message that has nowhere to go leaves no key, so it can be sent again once a binding exists.
    case Destinations =/= [] andalso is_duplicate(Exchange, Message) of
        true -> [];
        false -> Destinations
    end.

is_duplicate(#exchange{arguments = Arguments} = Exchange, Message) ->
    Key = oncemq_dedup_fields:key(Message),
    %% An exchange that was declared under another plugin can lack a usable size.
    Size = positive(oncemq_dedup_fields:argument(<<"x-cache-size">>, Arguments)),
    Key =/= none andalso Size =/= undefined andalso
        oncemq_dedup_owner:claim(id(Exchange), Size, Key, ttl(Exchange, Message)) =:= duplicate.

ttl(Exchange, Message) ->
    maybe
        undefined ?= oncemq_dedup_fields:ttl(Message),
        undefined ?= positive(rabbit_policy:get_arg(<<"x-cache-ttl">>, <<"x-cache-ttl">>, Exchange)),
        infinity
    end.

-spec validate(exchange()) -> ok.
validate(#exchange{name = Name, arguments = Arguments}) ->
    Check = fun(Argument, Expected, IsValid) ->
        Value = oncemq_dedup_fields:argument(Argument, Arguments),
        IsValid(Value) orelse
            rabbit_misc:protocol_error(precondition_failed, "~ts must be ~ts, not ~0tP, for ~ts", [
                Argument, Expected, Value, 10, rabbit_misc:rs(Name)
            ])
    end,
    Check(<<"x-cache-size">>, "a whole number above 0", fun(Size) -> positive(Size) =/= undefined end),
    Check(<<"x-cache-ttl">>, "a whole number above 0", fun(Ttl) ->
        Ttl =:= undefined orelse positive(Ttl) =/= undefined
    end),
    Check(<<"x-cache-persistence">>, "memory or disk", fun(Persistence) ->
        lists:member(Persistence, [undefined, <<"memory">>, <<"disk">>])
    end),
    ok.

positive(Value) ->
    case oncemq_dedup_fields:integer(Value) of
        Number when is_integer(Number), Number > 0 -> Number;
        _ -> undefined
    end.

%% Telling the owner of the keys about a deletion would not do: it may be cut off just then, and come back with
%% keys that the next exchange of this name has never seen. So each declaration is stamped, and has its own cache.
%% This also runs at every boot, where it stamps an exchange that was declared under another plugin.
-spec create(term(), exchange()) -> ok.
create(_Serial, #exchange{name = Name} = Exchange) ->
    case id(Exchange) of
        {_, undefined} ->
            Fresh = crypto:strong_rand_bytes(16),
            rabbit_exchange:update_scratch(Name, ?STAMP, fun
                (undefined) -> Fresh;
                (Stamp) -> Stamp
            end);
        _ ->
            ok
    end.

id(#exchange{name = Name, scratches = Scratches}) when is_list(Scratches) ->
    {Name, proplists:get_value(?STAMP, Scratches)};
id(#exchange{name = Name}) ->
    {Name, undefined}.

-spec exists(id()) -> boolean().
exists({Name, _} = Id) ->
    case rabbit_exchange:lookup(Name) of
        {ok, #exchange{type = 'x-message-deduplication'} = Exchange} -> id(Exchange) =:= Id;
        _ -> false
    end.

%% The owner frees the cache when it finds the exchange gone.
-spec delete(term(), exchange()) -> ok.
delete(_Serial, _Exchange) -> ok.

-spec description() -> [{description, binary()}].
description() -> [{description, <<"Fanout exchange that drops repeats of x-deduplication-header">>}].

-spec serialise_events() -> false.
serialise_events() -> false.

-spec validate_binding(exchange(), rabbit_types:binding()) -> ok.
validate_binding(_Exchange, _Binding) -> ok.

-spec policy_changed(exchange(), exchange()) -> ok.
policy_changed(_Before, _After) -> ok.

-spec add_binding(term(), exchange(), rabbit_types:binding()) -> ok.
add_binding(_Serial, _Exchange, _Binding) -> ok.

-spec remove_bindings(term(), exchange(), [rabbit_types:binding()]) -> ok.
remove_bindings(_Serial, _Exchange, _Bindings) -> ok.

-spec assert_args_equivalence(exchange(), rabbit_framing:amqp_table()) -> ok.
assert_args_equivalence(Exchange, Arguments) -> rabbit_exchange:assert_args_equivalence(Exchange, Arguments).

-spec info(exchange()) -> [].
info(_Exchange) -> [].

-spec info(exchange(), [atom()]) -> [].
info(_Exchange, _Items) -> [].
