#!/usr/bin/env escript
%% Unpacks the community plugin from the copy on the node's volume, and downloads it only when there is no good copy.
%% It is Erlang because the official image has no curl, wget or unzip.

-spec main([string()]) -> ok.
main([Source, Volume, Plugins]) ->
    {ok, Lines} = file:read_file(Source),
    [Url, Sha256] = string:lexemes(binary_to_list(Lines), "\n"),
    Kept = filename:join(Volume, "plugin-" ++ Sha256 ++ ".zip"),
    Archive =
        case read(Kept, Sha256) of
            {ok, Bytes} ->
                io:format("Using ~ts~n", [Kept]),
                Bytes;
            missing ->
                Bytes = download(Url, Sha256),
                ok = file:write_file(Kept, Bytes, [sync]),
                io:format("Downloaded ~ts~n", [Url]),
                Bytes
        end,
    {ok, _} = zip:extract(Archive, [{cwd, Plugins}]),
    ok.

%% A copy that was cut short or damaged counts as missing.
-spec read(file:filename(), string()) -> {ok, binary()} | missing.
read(File, Sha256) ->
    maybe
        {ok, Bytes} ?= file:read_file(File),
        Sha256 ?= sha256(Bytes),
        {ok, Bytes}
    else
        _ -> missing
    end.

-spec download(string(), string()) -> binary().
download(Url, Sha256) ->
    {ok, _} = application:ensure_all_started([inets, ssl]),
    Options = [{timeout, 300000}, {connect_timeout, 30000}, {ssl, httpc:ssl_verify_host_options(true)}],
    case httpc:request(get, {Url, []}, Options, [{body_format, binary}]) of
        {ok, {{_, 200, _}, _, Bytes}} ->
            case sha256(Bytes) of
                Sha256 -> Bytes;
                Other -> fail("~ts has the SHA-256 ~s instead of ~s, so it was not installed.", [Url, Other, Sha256])
            end;
        {ok, {{_, Status, _}, _, _}} ->
            fail("~ts answered ~b. Check community.mirror.", [Url, Status]);
        {error, Reason} ->
            fail("Cannot download ~ts: ~0p. Set community.mirror, or use plugin: bundled.", [Url, Reason])
    end.

-spec sha256(binary()) -> string().
sha256(Bytes) ->
    binary_to_list(binary:encode_hex(crypto:hash(sha256, Bytes), lowercase)).

-spec fail(string(), [term()]) -> no_return().
fail(Format, Arguments) ->
    io:format(standard_error, Format ++ "~n", Arguments),
    halt(1).
