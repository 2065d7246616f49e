%% The keys of one exchange: at most so many, each for so long, oldest out first.
%%
%% Channels on the owner's node claim at the same time and without a lock. `insert_new` alone decides who is first,
%% and a removal names the whole entry, so it never takes a later claim of the same key.
-module(oncemq_dedup_cache).

-export([new/1, delete/1, claim/4, expire/1]).
-export_type([cache/0, ttl/0]).

-record(cache, {
    size :: pos_integer(),
    %% {Key, Serial, ExpiresAt, Via}, where Via stands for the node that received the message.
    keys :: ets:table(),
    %% {Serial, Key}, oldest first.
    order :: ets:table()
}).

-opaque cache() :: #cache{}.
-type ttl() :: integer() | infinity.

-spec new(pos_integer()) -> cache().
new(Size) ->
    #cache{size = Size, keys = ets:new(?MODULE, [set, public]), order = ets:new(?MODULE, [ordered_set, public])}.

-spec delete(cache()) -> true.
delete(#cache{keys = Keys, order = Order}) ->
    ets:delete(Keys),
    ets:delete(Order).

%% A duplicate does not extend the window. It comes with the node that received the first copy.
-spec claim(cache(), oncemq_dedup_fields:key(), ttl(), pid()) -> first | {duplicate, pid()}.
claim(#cache{size = Size, keys = Keys, order = Order} = Cache, Key, Ttl, Via) ->
    Now = erlang:monotonic_time(millisecond),
    case ets:lookup(Keys, Key) of
        [{_, _, ExpiresAt, Witness} = Entry] ->
            %% A node that is lost may have taken the message with it, and this copy is then the only one.
            case Now < ExpiresAt andalso oncemq_dedup_peers:is_alive(Witness) of
                true ->
                    {duplicate, Witness};
                false ->
                    remove(Cache, Entry),
                    claim(Cache, Key, Ttl, Via)
            end;
        [] when is_integer(Ttl), Ttl =< 0 ->
            first;
        [] ->
            Serial = erlang:unique_integer([monotonic]),
            case ets:insert_new(Keys, {Key, Serial, expires_at(Now, Ttl), Via}) of
                true ->
                    ets:insert(Order, {Serial, Key}),
                    remove_oldest_while(fun(_) -> true end, Size, Cache),
                    first;
                false ->
                    claim(Cache, Key, Ttl, Via)
            end
    end.

%% Only frees memory. An expired key that waits behind a live one is already ignored by `claim`.
-spec expire(cache()) -> ok.
expire(Cache) ->
    Now = erlang:monotonic_time(millisecond),
    remove_oldest_while(fun(ExpiresAt) -> ExpiresAt =< Now end, 0, Cache).

remove_oldest_while(IsDue, Keep, #cache{keys = Keys, order = Order} = Cache) ->
    maybe
        %% Found before the count is read, so that two channels that both see one too many remove the same key.
        {Serial, [{_, Key}]} ?= ets:first_lookup(Order),
        true ?= ets:info(Order, size) > Keep,
        true ?=
            case ets:lookup(Keys, Key) of
                [{_, Serial, ExpiresAt, _} = Entry] -> IsDue(ExpiresAt) andalso remove(Cache, Entry);
                _ -> ets:delete(Order, Serial)
            end,
        remove_oldest_while(IsDue, Keep, Cache)
    else
        _ -> ok
    end.

remove(#cache{keys = Keys, order = Order}, {_, Serial, _, _} = Entry) ->
    ets:delete_object(Keys, Entry),
    ets:delete(Order, Serial).

%% Every number sorts before an atom, so `infinity` never comes.
expires_at(_Now, infinity) -> infinity;
expires_at(Now, Ttl) -> Now + Ttl.
