import { Agent, request } from "undici";
import type { Login } from "../base/environment.ts";

/** An HTTP error response from the management API. */
export class ManagementError extends Error {
  constructor(
    message: string,
    readonly status: number,
  ) {
    super(message);
  }
}

export function isUnauthorized(error: unknown): boolean {
  return error instanceof ManagementError && error.status === 401;
}

/** Builds a path under /api/ in which every interpolated name stays one segment: api`queues/${vhost}/${name}`. */
export function api(text: TemplateStringsArray, ...segments: string[]): string {
  return String.raw(text, ...segments.map(encodeURIComponent));
}

/** The URL with this login in it. */
export function withLogin(endpoint: string, { user, password }: Login): string {
  const login = { username: encodeURIComponent(user), password: encodeURIComponent(password) };
  return Object.assign(new URL(endpoint), login).href;
}

/** RabbitMQ's management HTTP API. Its errors never contain the password. */
export class Management {
  /** The address without credentials. */
  readonly endpoint: string;
  readonly #authorization: string;
  readonly #dispatcher: Agent;

  /** `url` carries the credentials. `ca` is a private certificate authority's PEM. `maxBytes` limits a response. */
  constructor(
    url: string,
    { ca, timeoutMs = 60_000, maxBytes }: { ca?: string; timeoutMs?: number; maxBytes?: number } = {},
  ) {
    // The URL is not echoed, because it holds a password.
    if (!URL.canParse(url))
      throw new Error("The management URL is malformed. Expected http(s)://USER:PASSWORD@HOST:PORT.");
    const { origin, pathname, username, password } = new URL(url);
    this.endpoint = origin + pathname.replace(/\/+$/, "");
    const login = `${decodeURIComponent(username)}:${decodeURIComponent(password)}`;
    this.#authorization = `Basic ${Buffer.from(login).toString("base64")}`;
    this.#dispatcher = new Agent({
      connect: { ca },
      headersTimeout: timeoutMs,
      bodyTimeout: timeoutMs,
      maxResponseSize: maxBytes,
    });
  }

  async get<T>(path: string): Promise<T> {
    return JSON.parse((await this.send("GET", path)).text) as T;
  }

  /** Like `get`, but undefined when there is no such object. */
  async find<T>(path: string): Promise<T | undefined> {
    return this.get<T>(path).catch(ignoreMissing);
  }

  async put(path: string, body: object = {}): Promise<void> {
    await this.send("PUT", path, body);
  }

  /** Succeeds when the object is already gone. */
  async delete(path: string): Promise<void> {
    await this.send("DELETE", path).catch(ignoreMissing);
  }

  async send(
    method: "GET" | "PUT" | "POST" | "DELETE",
    path: string,
    body?: object,
  ): Promise<{ text: string; location?: string }> {
    const response = await request(`${this.endpoint}/api/${path}`, {
      method,
      dispatcher: this.#dispatcher,
      headers: { authorization: this.#authorization, "content-type": "application/json" },
      body: body && JSON.stringify(body),
    }).catch((cause: NodeJS.ErrnoException) => {
      throw new Error(`Cannot reach RabbitMQ at ${this.endpoint}: ${cause.message || cause.code}`, { cause });
    });
    const text = await response.body.text();
    if (response.statusCode >= 300) {
      const message = `RabbitMQ answered ${response.statusCode} to ${method} ${this.endpoint}/api/${path}`;
      throw new ManagementError(text ? `${message}: ${text.slice(0, 500)}` : message, response.statusCode);
    }
    return { text, location: response.headers.location as string | undefined };
  }
}

function ignoreMissing(error: unknown): undefined {
  if (error instanceof ManagementError && error.status === 404) return undefined;
  throw error;
}
