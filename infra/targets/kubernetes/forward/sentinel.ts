import { Transform } from "node:stream";
import type { Route } from "../../../base/target.ts";
import { LOOPBACK } from "./plan.ts";

/**
 * Rewrites the addresses in a Sentinel's replies to the forwarded ones, so that any Sentinel client works from outside
 * the cluster. In every reply a host is a string of its own, and its port is the next string with that value.
 */
export function translateSentinel(routes: Route[]): Transform {
  let pending = "";
  let named: Route | undefined;

  function translate(text: string): string {
    const route = routes.find(({ to }) => to.host === text);
    if (route) {
      named = route;
      return LOOPBACK;
    }
    if (text !== String(named?.to.port)) return text;
    const port = String(named?.port);
    named = undefined;
    return port;
  }

  return new Transform({
    transform(chunk: Buffer, _encoding, done) {
      // In latin1 a character is a byte, which is what the protocol's lengths count.
      pending += chunk.toString("latin1");
      let output = "";
      for (let start; (start = pending.indexOf("\r\n") + 2) > 1;) {
        const [, type, length] = /^([$=!])(\d+)\r\n/.exec(pending) ?? [];
        const end = length === undefined ? start : start + Number(length) + 2;
        if (end > pending.length) break;
        const text = type === "$" ? translate(pending.slice(start, end - 2)) : undefined;
        output += text === undefined ? pending.slice(0, end) : `$${text.length}\r\n${text}\r\n`;
        pending = pending.slice(end);
      }
      done(null, Buffer.from(output, "latin1"));
    },
  });
}
