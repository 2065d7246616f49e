# promtool test rules alerts/rules.test.yml
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: a parked or unroutable message is reported, and one in a work queue is not
    interval: 1m
    input_series:
      - { series: 'rabbitmq_queue_messages{vhost="shop",queue="payments.parked"}', values: 0x4 2x5 0x5 }
      - { series: 'rabbitmq_queue_messages{vhost="shop",queue="oncemq.unroutable"}', values: 0x4 1x5 0x5 }
      - { series: 'rabbitmq_queue_messages{vhost="shop",queue="cars-parked"}', values: 7x16 }
    alert_rule_test:
      - { eval_time: 4m, alertname: OncemqMessagesParked }
      - eval_time: 7m
        alertname: OncemqMessagesParked
        exp_alerts:
          - exp_labels: { severity: warning, vhost: shop, queue: payments.parked }
            exp_annotations: { summary: 2 messages wait for a person in payments.parked of vhost shop. }
          - exp_labels: { severity: warning, vhost: shop, queue: oncemq.unroutable }
            exp_annotations: { summary: 1 messages wait for a person in oncemq.unroutable of vhost shop. }
      - { eval_time: 12m, alertname: OncemqMessagesParked }

  - name: only a work queue that has messages needs a consumer
    interval: 1m
    input_series:
      - { series: 'rabbitmq_queue_messages_ready{vhost="shop",queue="payments"}', values: 3x10 }
      - { series: 'rabbitmq_queue_consumers{vhost="shop",queue="payments"}', values: 0x10 }
      - { series: 'rabbitmq_queue_messages_ready{vhost="other",queue="payments"}', values: 3x10 }
      - { series: 'rabbitmq_queue_consumers{vhost="other",queue="payments"}', values: 1x10 }
      - { series: 'rabbitmq_queue_messages_ready{vhost="shop",queue="empty"}', values: 0x10 }
      - { series: 'rabbitmq_queue_consumers{vhost="shop",queue="empty"}', values: 0x10 }
      - { series: 'rabbitmq_queue_messages_ready{vhost="shop",queue="payments.delay.10s"}', values: 3x10 }
      - { series: 'rabbitmq_queue_consumers{vhost="shop",queue="payments.delay.10s"}', values: 0x10 }
      - { series: 'rabbitmq_queue_messages_ready{vhost="shop",queue="payments.parked"}', values: 3x10 }
      - { series: 'rabbitmq_queue_consumers{vhost="shop",queue="payments.parked"}', values: 0x10 }
      - { series: 'rabbitmq_queue_messages_ready{vhost="shop",queue="oncemq.unroutable"}', values: 3x10 }
      - { series: 'rabbitmq_queue_consumers{vhost="shop",queue="oncemq.unroutable"}', values: 0x10 }
    alert_rule_test:
      - { eval_time: 4m, alertname: OncemqQueueHasNoConsumer }
      - eval_time: 6m
        alertname: OncemqQueueHasNoConsumer
        exp_alerts:
          - exp_labels: { severity: critical, vhost: shop, queue: payments }
            exp_annotations: { summary: Queue payments of vhost shop has messages and no consumer. }

  - name: a backlog counts when it is large and still growing, also across a change of leader
    interval: 1m
    input_series:
      - { series: 'rabbitmq_queue_messages{instance="a",vhost="shop",queue="growing"}', values: 2000+100x9 }
      - { series: 'rabbitmq_queue_messages{instance="b",vhost="shop",queue="growing"}', values: _x10 3000+100x20 }
      - { series: 'rabbitmq_queue_messages{vhost="shop",queue="draining"}', values: 9000-100x30 }
      - { series: 'rabbitmq_queue_messages{vhost="shop",queue="steady"}', values: 9000x30 }
      - { series: 'rabbitmq_queue_messages{vhost="shop",queue="small"}', values: 0+10x30 }
      - { series: 'rabbitmq_queue_messages{vhost="shop",queue="growing.delay.1h"}', values: 2000+100x30 }
    alert_rule_test:
      - { eval_time: 10m, alertname: OncemqBacklogGrowing }
      - eval_time: 20m
        alertname: OncemqBacklogGrowing
        exp_alerts:
          - exp_labels: { severity: warning, vhost: shop, queue: growing }
            exp_annotations: { summary: The backlog of queue growing of vhost shop keeps growing. }

  - name: an alarm names its node and its resource
    interval: 1m
    input_series:
      - { series: 'rabbitmq_alarms_memory_used_watermark{instance="a"}', values: 0x2 1x5 }
      - { series: 'rabbitmq_alarms_memory_used_watermark{instance="b"}', values: 0x8 }
      - { series: 'rabbitmq_alarms_free_disk_space_watermark{instance="a"}', values: 0x8 }
      - { series: 'rabbitmq_alarms_free_disk_space_watermark{instance="b"}', values: 0x2 1x5 }
    alert_rule_test:
      - { eval_time: 2m, alertname: OncemqBrokerAlarm }
      - eval_time: 5m
        alertname: OncemqBrokerAlarm
        exp_alerts:
          - exp_labels: { severity: critical, resource: memory, instance: a }
            exp_annotations: { summary: "a is short of memory, so the cluster blocks every publisher." }
          - exp_labels: { severity: critical, resource: disk, instance: b }
            exp_annotations: { summary: "b is short of disk space, so the cluster blocks every publisher." }

  - name: a node that restarts is not lost, and one that stays away is reported once
    interval: 1m
    input_series:
      - { series: 'rabbitmq_unreachable_cluster_peers_count{instance="a"}', values: 0 1 1 0x6 1x10 }
      - { series: 'rabbitmq_unreachable_cluster_peers_count{instance="b"}', values: 0 1 1 0x6 1x10 }
    alert_rule_test:
      - { eval_time: 2m, alertname: OncemqBrokerNodeLost }
      - eval_time: 16m
        alertname: OncemqBrokerNodeLost
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "A broker node is unreachable, and with it the dedup queues that it holds." }

  - name: one lost lease is reported for ten minutes, and a process that restarts is not
    interval: 1m
    input_series:
      - { series: 'oncemq_leases_lost_total{job="billing",queue="payments"}', values: 0x14 1x20 }
      - { series: 'oncemq_leases_lost_total{job="shipping",queue="shipments"}', values: 4x14 0x20 }
    alert_rule_test:
      - { eval_time: 14m, alertname: OncemqLeasesLost }
      - eval_time: 16m
        alertname: OncemqLeasesLost
        exp_alerts:
          - exp_labels: { severity: warning, job: billing, queue: payments }
            exp_annotations: { summary: Consumers of payments lost leases while their handlers ran. }
      - { eval_time: 27m, alertname: OncemqLeasesLost }

  - name: store errors count when they last, and a failover does not
    interval: 30s
    input_series:
      - { series: 'oncemq_store_errors_total{queue="payments",store="mysql"}', values: 0+5x30 }
      - { series: 'oncemq_store_errors_total{queue="payments",store="redis"}', values: 0x8 900x21 }
    alert_rule_test:
      - { eval_time: 5m, alertname: OncemqStoreErrors }
      - eval_time: 7m
        alertname: OncemqStoreErrors
        exp_alerts: &mysql
          - exp_labels: { severity: critical, queue: payments, store: mysql }
            exp_annotations: { summary: Consumers of payments cannot use mysql. }
      - { eval_time: 11m, alertname: OncemqStoreErrors, exp_alerts: *mysql }

  - name: duplicates count when they jump, from few or from none, and not when they are always many or still few
    interval: 1m
    input_series:
      - { series: 'oncemq_messages_total{queue="jumps",status="duplicate"}', values: 0+30x90 3300+600x20 }
      - { series: 'oncemq_messages_total{queue="first",status="duplicate"}', values: _x91 0+600x20 }
      - { series: 'oncemq_messages_total{queue="always",status="duplicate"}', values: 0+600x111 }
      - { series: 'oncemq_messages_total{queue="few",status="duplicate"}', values: 0x90 0+30x20 }
      - { series: 'oncemq_messages_total{queue="busy",status="processed"}', values: 0x90 0+600x20 }
      - { series: 'oncemq_published_total{exchange="jumps",status="duplicate"}', values: 0+30x90 3300+600x20 }
      - { series: 'oncemq_published_total{exchange="always",status="duplicate"}', values: 0+600x111 }
      - { series: 'oncemq_published_total{exchange="busy",status="stored"}', values: 0x90 0+600x20 }
    alert_rule_test:
      - { eval_time: 89m, alertname: OncemqDuplicatesJumped }
      - eval_time: 102m
        alertname: OncemqDuplicatesJumped
        exp_alerts:
          - exp_labels: { severity: warning, stopped_by: guard, queue: jumps }
            exp_annotations: { summary: Consumers of jumps skip far more duplicates than usual. }
          - exp_labels: { severity: warning, stopped_by: guard, queue: first }
            exp_annotations: { summary: Consumers of first skip far more duplicates than usual. }
          - exp_labels: { severity: warning, stopped_by: broker, exchange: jumps }
            exp_annotations: { summary: The broker stops far more duplicates than usual at exchange jumps. }

  - name: a delay queue counts when overdue retries stay, and not when they wait their delay or pass through
    interval: 1m
    input_series:
      - { series: 'rabbitmq_queue_messages{vhost="shop",queue="stuck.delay.1s"}', values: 0x4 3x10 0x5 }
      - { series: 'rabbitmq_queue_messages_ready{vhost="shop",queue="stuck.delay.1s"}', values: 0x21 }
      - { series: 'rabbitmq_queue_messages_unacked{vhost="shop",queue="stuck.delay.1s"}', values: 0x21 }
      - { series: 'rabbitmq_queue_messages{vhost="shop",queue="waiting.delay.1h"}', values: 9x21 }
      - { series: 'rabbitmq_queue_messages_ready{vhost="shop",queue="waiting.delay.1h"}', values: 9x21 }
      - { series: 'rabbitmq_queue_messages_unacked{vhost="shop",queue="waiting.delay.1h"}', values: 0x21 }
      - { series: 'rabbitmq_queue_messages{vhost="shop",queue="busy.delay.1s"}', values: 2 5 1 4 2 5 1 4 2 5 1 4 2 0x8 }
      - { series: 'rabbitmq_queue_messages_ready{vhost="shop",queue="busy.delay.1s"}', values: 0x21 }
      - { series: 'rabbitmq_queue_messages_unacked{vhost="shop",queue="busy.delay.1s"}', values: 0x21 }
    alert_rule_test:
      - { eval_time: 9m, alertname: OncemqDelayQueueStuck }
      - eval_time: 11m
        alertname: OncemqDelayQueueStuck
        exp_alerts:
          - exp_labels: { severity: critical, cause: not-forwarding, vhost: shop, queue: stuck.delay.1s }
            exp_annotations: { summary: 3 retries are overdue in stuck.delay.1s of vhost shop. }
      - { eval_time: 17m, alertname: OncemqDelayQueueStuck }

  - name: a delay queue counts when it vanishes with messages, and not when it is removed empty or changes its leader
    interval: 1m
    input_series:
      - { series: 'rabbitmq_queue_messages{vhost="shop",queue="lost.delay.1s"}', values: 4x4 stale }
      - { series: 'rabbitmq_queue_messages{vhost="shop",queue="removed.delay.1s"}', values: 4x3 0 stale }
      - { series: 'rabbitmq_queue_messages{instance="a",vhost="shop",queue="moved.delay.1s"}', values: 4x4 stale }
      - { series: 'rabbitmq_queue_messages{instance="b",vhost="shop",queue="moved.delay.1s"}', values: _x6 4x20 }
    alert_rule_test:
      - { eval_time: 8m, alertname: OncemqDelayQueueStuck }
      - eval_time: 20m
        alertname: OncemqDelayQueueStuck
        exp_alerts:
          - exp_labels: { severity: critical, cause: not-running, vhost: shop, queue: lost.delay.1s }
            exp_annotations: { summary: "lost.delay.1s of vhost shop held 4 retries, and no longer reports." }

  - name: one stalled consumer counts beside a healthy one, and a short stall does not
    interval: 1m
    input_series:
      - { series: 'oncemq_stalled{instance="a",queue="payments"}', values: 0x2 1x5 0x3 }
      - { series: 'oncemq_stalled{instance="b",queue="payments"}', values: 0x4 1 1 0x5 }
    alert_rule_test:
      - { eval_time: 4m, alertname: OncemqConsumerStalled }
      - eval_time: 6m
        alertname: OncemqConsumerStalled
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, queue: payments }
            exp_annotations: { summary: The consumer of payments on a holds messages and finishes none. }
      - { eval_time: 10m, alertname: OncemqConsumerStalled }

  - name: an outbox counts when its oldest row keeps waiting or a row has failed, and not after a short outage
    interval: 1m
    input_series:
      - { series: 'oncemq_outbox_oldest_seconds{job="checkout",instance="a"}', values: 0+60x10 0x3 }
      - { series: 'oncemq_outbox_oldest_seconds{job="checkout",instance="b"}', values: 0+60x10 0x3 }
      - { series: 'oncemq_outbox_oldest_seconds{job="billing"}', values: 0x4 60 120 180 1x6 }
      - { series: 'oncemq_outbox_failed{job="checkout",instance="a"}', values: 0x4 2x5 0x3 }
      - { series: 'oncemq_outbox_failed{job="checkout",instance="b"}', values: 0x4 2x5 0x3 }
    alert_rule_test:
      - { eval_time: 6m, alertname: OncemqOutboxBehind }
      - eval_time: 8m
        alertname: OncemqOutboxBehind
        exp_alerts:
          - exp_labels: { severity: critical, job: checkout }
            exp_annotations: { summary: A message has waited 8m 0s in the outbox of checkout. }
      - { eval_time: 12m, alertname: OncemqOutboxBehind }
      - { eval_time: 4m, alertname: OncemqOutboxRowsFailed }
      - eval_time: 7m
        alertname: OncemqOutboxRowsFailed
        exp_alerts:
          - exp_labels: { severity: warning, job: checkout }
            exp_annotations: { summary: 2 messages in the outbox of checkout cannot be published. }
