{application, oncemq_dedup, [
    {description, "Message deduplication for classic queues and exchanges"},
    {vsn, "1.0.0"},
    {modules, [
        oncemq_dedup,
        oncemq_dedup_cache,
        oncemq_dedup_exchange,
        oncemq_dedup_fields,
        oncemq_dedup_owner,
        oncemq_dedup_peers,
        oncemq_dedup_queue
    ]},
    {registered, [oncemq_dedup, oncemq_dedup_owner, oncemq_dedup_peers]},
    {applications, [kernel, stdlib, crypto, rabbit_common, rabbit]},
    {broker_version_requirements, ["4.2.0"]}
]}.
