/** Parses a server's URL. The error leaves the URL out, because it holds a password. */
export function serverUrl(name: string, text: string, schemes: string[]): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url?.hostname && schemes.includes(url.protocol.slice(0, -1))) return url;
  const forms = schemes.map((scheme) => `${scheme}://`).join(" or ");
  throw new Error(`${name} must be a URL with a host that starts with ${forms}. Percent-encode its password`);
}

/** A URL's host as a socket wants it: an IPv6 address has no brackets. */
export const hostOf = (url: URL): string => url.hostname.replace(/^\[|\]$/g, "");
