%% One node's copy of the keys that a quorum queue has confirmed, each with the time of its confirm.
%%
%% Adding is idempotent and keeps the later time, so copies from other nodes can be merged in any order.
-module(oncemq_dedup_gate_keys).

-export([hash/1, now/0, new/0, clear/1, usage/1, stored_at/2, add/3, trim/3, page/2, pack/1, unpack/1]).
-export_type([keys/0, key/0, time/0, batch/0, cursor/0]).

-define(KEY_BYTES, 16).
-define(PAGE_BYTES, (2000 * ?KEY_BYTES)).

-record(keys, {
    %% {Key, Time}
    times :: ets:table(),
    %% {{Time, Serial}, PackedKeys}, oldest first. Keys that were confirmed together share an entry.
    batches :: ets:table(),
    %% The number of keys in `batches`.
    count = 0 :: non_neg_integer()
}).

-opaque keys() :: #keys{}.
-type key() :: <<_:128>>.
%% Wall-clock milliseconds, because times are compared between nodes.
-type time() :: integer().
-type batch() :: {time(), PackedKeys :: binary()}.
-type cursor() :: first | {time(), integer()}.

%% Every key takes the same memory: 128 bits of its SHA-256.
-spec hash(oncemq_dedup_fields:key() | none) -> key() | none.
hash(none) ->
    none;
hash(Key) ->
    Bytes =
        case is_binary(Key) of
            true -> [0, Key];
            false -> term_to_binary(Key, [deterministic])
        end,
    <<Hash:?KEY_BYTES/binary, _/binary>> = crypto:hash(sha256, Bytes),
    Hash.

-spec now() -> time().
now() -> os:system_time(millisecond).

-spec new() -> keys().
new() -> #keys{times = ets:new(?MODULE, [set]), batches = ets:new(?MODULE, [ordered_set])}.

-spec clear(keys()) -> keys().
clear(#keys{times = Times, batches = Batches} = Keys) ->
    ets:delete_all_objects(Times),
    ets:delete_all_objects(Batches),
    Keys#keys{count = 0}.

%% Any process may call this, with any earlier value of the keys. Raises `badarg` once their owner has stopped.
-spec usage(keys()) -> #{keys := non_neg_integer(), bytes := non_neg_integer()}.
usage(#keys{times = Times, batches = Batches}) ->
    case {ets:info(Times, size), ets:info(Times, memory), ets:info(Batches, memory)} of
        {Size, TimesWords, BatchesWords} when is_integer(Size), is_integer(TimesWords), is_integer(BatchesWords) ->
            %% ETS does not count the packed keys of a large batch, which are held outside the table.
            #{keys => Size, bytes => (TimesWords + BatchesWords) * erlang:system_info(wordsize) + Size * ?KEY_BYTES};
        _ ->
            error(badarg)
    end.

-spec stored_at(key(), keys()) -> time() | none.
stored_at(Key, #keys{times = Times}) -> ets:lookup_element(Times, Key, 2, none).

-spec add(time(), [key()], keys()) -> keys().
add(ReportedTime, Candidates, #keys{times = Times, batches = Batches, count = Count} = Keys) ->
    %% A node whose clock is ahead must not lengthen the window here.
    Time = min(ReportedTime, ?MODULE:now()),
    IsAdded = fun(Key) ->
        ets:insert_new(Times, {Key, Time}) orelse (stored_at(Key, Keys) < Time andalso ets:insert(Times, {Key, Time}))
    end,
    case lists:filter(IsAdded, Candidates) of
        [] ->
            Keys;
        Added ->
            ets:insert(Batches, {{Time, erlang:unique_integer([monotonic])}, pack(Added)}),
            Keys#keys{count = Count + length(Added)}
    end.

%% Removes the keys whose window has passed, and then the oldest until MaxKeys are left.
-spec trim(pos_integer(), pos_integer(), keys()) -> keys().
trim(Window, MaxKeys, #keys{batches = Batches, count = Count} = Keys) ->
    Expired = ?MODULE:now() - Window,
    case ets:first(Batches) of
        {Time, _} = Oldest when Time =< Expired -> trim(Window, MaxKeys, remove(Oldest, Count, Keys));
        {_, _} = Oldest when Count > MaxKeys -> trim(Window, MaxKeys, remove(Oldest, Count - MaxKeys, Keys));
        _ -> Keys
    end.

remove({Time, _} = Batch, AtMost, #keys{times = Times, batches = Batches, count = Count} = Keys) ->
    [{_, Packed}] = ets:take(Batches, Batch),
    {Removed, Kept} = split_binary(Packed, min(byte_size(Packed), AtMost * ?KEY_BYTES)),
    %% A key that was confirmed again has a later time, and stays.
    [ets:delete_object(Times, {Key, Time}) || Key <- unpack(Removed)],
    _ = Kept =:= <<>> orelse ets:insert(Batches, {Batch, Kept}),
    Keys#keys{count = Count - byte_size(Removed) div ?KEY_BYTES}.

%% The next few batches, oldest first.
-spec page(cursor(), keys()) -> {[batch()], cursor() | done}.
page(Cursor, #keys{batches = Batches}) -> page(Cursor, Batches, ?PAGE_BYTES, []).

page(Cursor, _Batches, Room, Page) when Room =< 0 ->
    {lists:reverse(Page), Cursor};
page(Cursor, Batches, Room, Page) ->
    %% An atom sorts before every tuple, so the entry after `first` is the oldest.
    case ets:next_lookup(Batches, Cursor) of
        {{Time, _} = Next, [{_, Packed}]} -> page(Next, Batches, Room - byte_size(Packed), [{Time, Packed} | Page]);
        '$end_of_table' -> {lists:reverse(Page), done}
    end.

-spec pack([key()]) -> binary().
pack(Keys) -> iolist_to_binary(Keys).

-spec unpack(binary()) -> [key()].
unpack(Packed) -> [Key || <<Key:?KEY_BYTES/binary>> <= Packed].
