{application, oncemq_dedup, [
    {description, "Message deduplication for classic queues, quorum queues and exchanges"},
    {vsn, "1.1.0"},
    {modules, [
        oncemq_dedup,
        oncemq_dedup_cache,
        oncemq_dedup_exchange,
        oncemq_dedup_fields,
        oncemq_dedup_gate,
        oncemq_dedup_gate_client,
        oncemq_dedup_gate_fetcher,
        oncemq_dedup_gate_keys,
        oncemq_dedup_gate_registry,
        oncemq_dedup_gate_server,
        oncemq_dedup_gate_target,
        oncemq_dedup_gate_writer,
        oncemq_dedup_owner,
        oncemq_dedup_peers,
        oncemq_dedup_policy,
        oncemq_dedup_queue,
        oncemq_dedup_series
    ]},
    {registered, [oncemq_dedup, oncemq_dedup_gate_registry, oncemq_dedup_owner, oncemq_dedup_peers]},
    {applications, [kernel, stdlib, crypto, rabbit_common, rabbit]},
    {broker_version_requirements, ["4.2.0", "4.3.0"]}
]}.
