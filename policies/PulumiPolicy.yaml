description: Stops RabbitMQ declarations that lose messages or do not deduplicate.
runtime:
  name: nodejs
  options:
    typescript: false
