name: shop
description: The servers and queues of the shop example
main: program.ts
runtime:
  name: nodejs
  options:
    # tsx runs the TypeScript, in place of Pulumi's ts-node.
    typescript: false
    nodeargs: --import tsx
