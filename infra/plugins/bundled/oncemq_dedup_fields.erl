%% Reads what users put in headers and arguments. Nothing here raises, whatever they put there.
-module(oncemq_dedup_fields).

-export([key/1, ttl/1, argument/2, integer/1]).
-export_type([key/0]).

-opaque key() :: binary() | number() | boolean() | {digest, binary()}.

%% A longer key is kept as its SHA-256, so that the number of keys bounds the memory.
-define(MAX_PLAIN_BYTES, 64).

%% Text equals the same bytes, and integers are equal whatever their width. All other types differ.
%% A null or empty value is no key: clients send those for a missing id, and such messages are not copies of each other.
-spec key(mc:state()) -> key() | none.
key(Message) ->
    case header(<<"x-deduplication-header">>, Message) of
        undefined -> none;
        null -> none;
        {_, Empty} when Empty =:= <<>>; Empty =:= [] -> none;
        {timestamp, _} = Value -> digest(Value);
        %% The copy lets go of the frame that the header is a slice of.
        {_, Bytes} when is_binary(Bytes), byte_size(Bytes) =< ?MAX_PLAIN_BYTES -> binary:copy(Bytes);
        {_, Bytes} when is_binary(Bytes) -> digest(Bytes);
        {_, Value} when is_number(Value); is_boolean(Value) -> Value;
        Value -> digest(Value)
    end.

%% The window that a message asks for, in milliseconds.
-spec ttl(mc:state()) -> integer() | undefined.
ttl(Message) ->
    case header(<<"x-cache-ttl">>, Message) of
        {_, Value} -> integer(Value);
        _ -> undefined
    end.

-spec argument(binary(), rabbit_framing:amqp_table()) -> term().
argument(Name, Arguments) ->
    case lists:keyfind(Name, 1, Arguments) of
        {_, _Type, Value} -> Value;
        false -> undefined
    end.

%% Some clients can send a number only as a string, and some only as a double.
-spec integer(term()) -> integer() | undefined.
integer(Value) when is_integer(Value) ->
    Value;
integer(Value) when is_float(Value), Value == trunc(Value) ->
    trunc(Value);
integer(Value) when is_binary(Value), byte_size(Value) =< 20 ->
    try
        binary_to_integer(Value)
    catch
        error:badarg -> undefined
    end;
integer(_) ->
    undefined.

header(Name, Message) ->
    try
        mc:x_header(Name, Message)
    catch
        %% RabbitMQ cannot convert a decimal. Such a header counts as absent, so the message passes.
        error:_ -> undefined
    end.

digest(Value) ->
    {digest, crypto:hash(sha256, term_to_binary(Value, [deterministic]))}.
