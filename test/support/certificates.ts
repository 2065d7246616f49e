import { readFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { installTools } from "../../infra/supervisor/tools.ts";
import { scratchDir } from "./servers.ts";

/** A new certificate authority, and a certificate from it for a server on loopback. */
export async function certificates() {
  const dir = scratchDir("certificates");
  const openssl = join((await installTools()).bin, "openssl");
  const issue = (name: string, ...extra: string[]) =>
    execa({ cwd: dir })`${openssl} req -x509 -days 2 -noenc -newkey ec -pkeyopt ec_paramgen_curve:prime256v1
      -subj /CN=${name} -keyout ${name}.key -out ${name}.pem ${extra}`;
  await issue("ca");
  const extensions = ["subjectAltName=IP:127.0.0.1,DNS:localhost", "basicConstraints=CA:FALSE"];
  await issue("server", "-CA", "ca.pem", "-CAkey", "ca.key", ...extensions.flatMap((each) => ["-addext", each]));
  const [caFile, certFile, keyFile] = [join(dir, "ca.pem"), join(dir, "server.pem"), join(dir, "server.key")];
  return { ca: readFileSync(caFile, "utf8"), caFile, certFile, keyFile };
}
