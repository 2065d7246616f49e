/** The official images. RabbitMQ's series is one on which both deduplication plugins work in a cluster. */
export const IMAGES = {
  rabbitmq: "rabbitmq:4.2.9-management",
  redis: "redis:8.8.2",
  mysql: "mysql:8.4.11",
} as const;

export const DEFAULT_REGISTRY = "docker.io/library";

export function imageOf(server: keyof typeof IMAGES, { image }: { image?: string }, registry: string): string {
  return image ?? `${registry}/${IMAGES[server]}`;
}

/** The version that an image's tag begins with. */
export function versionInTag(image: string): string | undefined {
  return /:(\d+\.\d+(\.\d+)?)[^/:@]*(@.*)?$/.exec(image)?.[1];
}
