import type { Interceptor } from "./core/interceptor.ts";
import type { ConnectOptions } from "./settings.ts";

/** Where `@opentelemetry/api` keeps what is registered. Looking there loads nothing in a service that does not trace. */
const OPENTELEMETRY = Symbol.for("opentelemetry.js.api.1");

/** Tracing, if a tracer provider is registered, and then the user's middleware. */
export async function loadInterceptors({ middleware = [] }: ConnectOptions): Promise<Interceptor[]> {
  const users = middleware.map((each): Interceptor => {
    if (typeof (each?.handle ?? each?.publish) === "function") {
      return { handle: each.handle?.bind(each), publish: each.publish?.bind(each) };
    }
    throw new TypeError("Each middleware must be an object with a `handle` function, a `publish` function, or both");
  });
  if (!(globalThis as { [OPENTELEMETRY]?: { trace?: unknown } })[OPENTELEMETRY]?.trace) return users;
  const { tracing } = await import("./adapters/opentelemetry.ts");
  try {
    const api = await import("@opentelemetry/api");
    return [tracing("trace" in api ? api : (api as { default: never }).default), ...users];
  } catch {
    return users; // The provider belongs to a package whose copy of the API the kit cannot reach.
  }
}
