# The variables are those of `oncemq env --app NAME`.
spring:
  profiles.default: consume
  main.banner-mode: "off"
  datasource:
    url: jdbc:${MYSQL_URL}
  rabbitmq:
    addresses: ${AMQP_URLS}
    # An app's user may not declare anything.
    dynamic: false
    publisher-confirm-type: correlated
    publisher-returns: true
    listener.simple:
      # Spring acknowledges a message once the listener has returned, which is after the commit.
      acknowledge-mode: auto
      concurrency: 4
      prefetch: 10
      # A classic queue looks missing while its node is down.
      missing-queues-fatal: false
