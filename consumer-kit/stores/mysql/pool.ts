import { connect, type Socket } from "node:net";
import { type Environment, flag, type Tls } from "../../core/environment.ts";
import { loadMysql2, type Pool } from "../../core/peers.ts";
import { endsWithin } from "../../core/timing.ts";
import { serverUrl } from "../../core/urls.ts";

const POOL_SIZE = 16;

export interface OwnPool {
  pool: Pool;
  /** Ends by `timeoutMs`, and leaves no socket open. */
  close(timeoutMs: number): Promise<void>;
}

interface Address {
  config: { host: string; port: number; socketPath?: string };
}

/** Opens the kit's own pool. */
export async function openPool(text: string | undefined, env: Environment, tls: Tls): Promise<OwnPool> {
  if (!text) throw new Error("This guard needs MySQL. Set MYSQL_URL, or give connect() or the guard a pool");
  const url = serverUrl("MYSQL_URL", text, ["mysql"]);
  const secure = flag(env, "MYSQL_TLS");
  if (secure && url.searchParams.has("ssl"))
    throw new Error("Set MYSQL_TLS or the ssl parameter of MYSQL_URL, not both");
  const { createPool } = await loadMysql2();
  // mysql2 only half-closes its sockets, and waits for a silent server to do the rest. So the kit makes them.
  const sockets = new Set<Socket>();
  const stream = ({ config: { host, port, socketPath } }: Address): Socket => {
    const socket = socketPath ? connect(socketPath) : connect({ host, port, noDelay: true, keepAlive: true });
    sockets.add(socket);
    return socket.once("close", () => sockets.delete(socket));
  };
  const pool = createPool({
    uri: text,
    stream,
    ...(!url.searchParams.has("connectionLimit") && { connectionLimit: POOL_SIZE }),
    // A BIGINT that a double would round arrives as a string.
    supportBigNumbers: true,
    ...(secure && { ssl: { ...(tls as object), rejectUnauthorized: true, verifyIdentity: true } }),
  });
  return {
    pool,
    async close(timeoutMs) {
      await endsWithin(timeoutMs, pool.end());
      for (const socket of sockets) socket.destroy();
    },
  };
}
