import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { installTools } from "../../../../infra/supervisor/tools.ts";
import { scratchDir } from "../../../support/servers.ts";

/** A new certificate authority, and a certificate from it for this machine's loopback. */
export async function certificates() {
  const dir = scratchDir("tls");
  const { bin } = await installTools();
  const issue = (name: string, ...args: string[]) => {
    const key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", `${name}.key`];
    const request = ["req", "-x509", ...key, "-out", `${name}.pem`, "-days", "2", "-subj", `/CN=test ${name}`];
    execFileSync(join(bin, "openssl"), [...request, ...args], { cwd: dir, stdio: "pipe" });
  };
  issue("ca");
  issue(
    "server",
    ...["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"],
    ...["-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"],
  );
  const ca = join(dir, "ca.pem");
  const trust = { ONCEMQ_CA: readFileSync(ca).toString("base64") };
  return { ca, cert: join(dir, "server.pem"), key: join(dir, "server.key"), trust };
}
