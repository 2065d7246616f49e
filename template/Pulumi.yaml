name: oncemq
description: RabbitMQ with deduplication, Redis Sentinel and MySQL
main: program.ts
runtime:
  name: nodejs
  options:
    # tsx runs the TypeScript, in place of Pulumi's ts-node.
    typescript: false
    nodeargs: --import tsx
config:
  # On every stack, each app has a Redis user that reaches only its own keys.
  oncemq:redisAccess: per-app
