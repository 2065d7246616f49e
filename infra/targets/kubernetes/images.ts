/** The official images. RabbitMQ's version is one that both deduplication plugins are known to work on. */
export const IMAGES = {
  rabbitmq: "rabbitmq:4.2.5-management",
  redis: "redis:8.8.0",
  mysql: "mysql:8.4.10",
} as const;

export const DEFAULT_REGISTRY = "docker.io/library";

export function imageOf(server: keyof typeof IMAGES, { image }: { image?: string }, registry: string): string {
  return image ?? `${registry}/${IMAGES[server]}`;
}
