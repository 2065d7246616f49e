name: oncemq
description: RabbitMQ with deduplication, Redis Sentinel and MySQL
main: program.ts
runtime:
  name: nodejs
  options:
    # tsx runs the TypeScript, in place of Pulumi's ts-node.
    typescript: false
    nodeargs: --import tsx
