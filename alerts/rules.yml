# Prometheus rules for an oncemq stack. docs/alerts.md says what to scrape, and what to do about each alert.
groups:
  - name: oncemq-broker
    rules:
      - alert: OncemqMessagesParked
        expr: max by (namespace, vhost, queue) (rabbitmq_queue_messages{queue=~'.+\\.parked|oncemq\\.unroutable'}) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} messages wait for a person in {{ $labels.queue }} of vhost {{ $labels.vhost }}."

      - alert: OncemqQueueHasNoConsumer
        # Parked, delay and unroutable queues are meant to have none.
        expr: |
          max by (namespace, vhost, queue) (
            rabbitmq_queue_messages_ready{queue!~'.+\\.(parked|delay\\.\\w+)|oncemq\\..+'}
          ) > 0
          and max by (namespace, vhost, queue) (rabbitmq_queue_consumers) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Queue {{ $labels.queue }} of vhost {{ $labels.vhost }} has messages and no consumer."

      - alert: OncemqBacklogGrowing
        expr: |
          max by (namespace, vhost, queue) (
            rabbitmq_queue_messages{queue!~'.+\\.(parked|delay\\.\\w+)|oncemq\\..+'}
          ) > 1000
          and max by (namespace, vhost, queue) (deriv(rabbitmq_queue_messages[5m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The backlog of queue {{ $labels.queue }} of vhost {{ $labels.vhost }} keeps growing."

      - record: oncemq:waiting_retries
        expr: max by (namespace, vhost, queue) (rabbitmq_queue_messages{queue=~'.+\\.delay\\.\\w+'})

      - record: oncemq:overdue_retries
        # A message whose delay is over, and which has not been forwarded yet, is neither ready nor unacknowledged.
        expr: |
          max by (namespace, vhost, queue) (
            rabbitmq_queue_messages{queue=~'.+\\.delay\\.\\w+'}
            - rabbitmq_queue_messages_ready - rabbitmq_queue_messages_unacked
          )

      - alert: OncemqDelayQueueStuck
        # A busy queue always has a few in flight, but their number also falls.
        expr: oncemq:overdue_retries > 0 and resets(oncemq:overdue_retries[5m]) == 0
        for: 5m
        labels:
          severity: critical
          cause: not-forwarding
        annotations:
          summary: "{{ $value }} retries are overdue in {{ $labels.queue }} of vhost {{ $labels.vhost }}."

      - alert: OncemqDelayQueueStuck
        # A queue without a leader exports nothing. This remembers for a day that it held messages.
        expr: last_over_time(oncemq:waiting_retries[1d]) > 0 unless oncemq:waiting_retries
        for: 5m
        labels:
          severity: critical
          cause: not-running
        annotations:
          summary: "{{ $labels.queue }} of vhost {{ $labels.vhost }} held {{ $value }} retries, and no longer reports."

      - alert: OncemqBrokerAlarm
        expr: rabbitmq_alarms_memory_used_watermark == 1
        for: 1m
        labels:
          severity: critical
          resource: memory
        annotations:
          summary: "{{ $labels.instance }} is short of memory, so the cluster blocks every publisher."

      - alert: OncemqBrokerAlarm
        expr: rabbitmq_alarms_free_disk_space_watermark == 1
        for: 1m
        labels:
          severity: critical
          resource: disk
        annotations:
          summary: "{{ $labels.instance }} is short of disk space, so the cluster blocks every publisher."

      - alert: OncemqBrokerNodeLost
        # The queues of a node that is down export nothing, so none of the alerts above would tell.
        expr: max by (namespace) (rabbitmq_unreachable_cluster_peers_count) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "A broker node is unreachable, and with it the dedup queues that it holds."

  - name: oncemq-consumers
    rules:
      - alert: OncemqConsumerStalled
        expr: max by (namespace, job, instance, queue) (oncemq_stalled) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "The consumer of {{ $labels.queue }} on {{ $labels.instance }} holds messages and finishes none."

      - alert: OncemqLeasesLost
        expr: sum by (namespace, job, queue) (increase(oncemq_leases_lost_total[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "Consumers of {{ $labels.queue }} lost leases while their handlers ran."

      - alert: OncemqStoreErrors
        # A failover or a restart is over before this fires.
        expr: sum by (namespace, job, queue, store) (rate(oncemq_store_errors_total[2m])) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Consumers of {{ $labels.queue }} cannot use {{ $labels.store }}."

      - record: oncemq:consumed_duplicates:rate5m
        expr: sum by (namespace, job, queue) (rate(oncemq_messages_total{status="duplicate"}[5m]))

      - record: oncemq:published_duplicates:rate5m
        expr: sum by (namespace, job, exchange) (rate(oncemq_published_total{status="duplicate"}[5m]))

      - alert: OncemqDuplicatesJumped
        # At least one a second, and five times the rate of the hour before. A queue with no past had none then.
        expr: |
          oncemq:consumed_duplicates:rate5m > 1
          unless oncemq:consumed_duplicates:rate5m <= 5 * avg_over_time(oncemq:consumed_duplicates:rate5m[1h] offset 15m)
        for: 5m
        labels:
          severity: warning
          stopped_by: guard
        annotations:
          summary: "Consumers of {{ $labels.queue }} skip far more duplicates than usual."

      - alert: OncemqDuplicatesJumped
        expr: |
          oncemq:published_duplicates:rate5m > 1
          unless oncemq:published_duplicates:rate5m <= 5 * avg_over_time(oncemq:published_duplicates:rate5m[1h] offset 15m)
        for: 5m
        labels:
          severity: warning
          stopped_by: broker
        annotations:
          summary: "The broker stops far more duplicates than usual at exchange {{ $labels.exchange }}."

  - name: oncemq-outbox
    rules:
      # Every instance that relays reports the same table, so these take the maximum and not the sum.
      - alert: OncemqOutboxBehind
        expr: max by (namespace, job) (oncemq_outbox_oldest_seconds) > 60
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "A message has waited {{ $value | humanizeDuration }} in the outbox of {{ $labels.job }}."

      - alert: OncemqOutboxRowsFailed
        expr: max by (namespace, job) (oncemq_outbox_failed) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} messages in the outbox of {{ $labels.job }} cannot be published."
