# The servers on this machine. Pulumi adds an encryption salt, so each developer keeps their own copy of this file.
config:
  oncemq:rabbitmq:
    nodes: 3
    plugin: bundled
  oncemq:redis:
    replicas: 2
    sentinels: 3
