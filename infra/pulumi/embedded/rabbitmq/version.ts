/** The release of the official provider that this one stands in for, and that `@pulumi/rabbitmq` asks the engine for. */
export const PROVIDER_VERSION = "3.3.8";
