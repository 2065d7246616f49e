const ENCODE = "Percent-encode its password, as in %23 for # and %2C for a comma, and any @ in its path";

/** Parses a server's URL. The error leaves the URL out, because it holds a password. */
export function serverUrl(name: string, text: string, schemes: string[]): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url ? endsInPassword(url, text) : text.includes("@")) {
    throw new Error(`${name} cannot be read, probably because its password has one of # / ? @ or a comma. ${ENCODE}`);
  }
  if (url?.hostname && schemes.includes(url.protocol.slice(0, -1))) return url;
  const forms = schemes.map((scheme) => `${scheme}://`).join(" or ");
  throw new Error(`${name} must be a URL with a host that starts with ${forms}. ${ENCODE}`);
}

/** An unencoded #, / or ? in a password ends the host part early, so that the "@" and the real host come after it. */
function endsInPassword(url: URL, text: string): boolean {
  const rest = url.pathname + url.search;
  if (url.hash.includes("@")) return true;
  if (!rest.includes("@")) return false;
  // The user was read as the host, and the start of the password as the port.
  if (!url.username && !url.password) return /^[^/]*\/\/[^/?]*:/.test(text);
  // The password has an "@" too. An "@" in a vhost or a parameter is not followed by an address.
  return !url.port && /^[^=]*@(localhost|.*[.:/])/.test(rest);
}

/** A URL's host as a socket wants it: an IPv6 address has no brackets. */
export const hostOf = (url: URL): string => url.hostname.replace(/^\[|\]$/g, "");
