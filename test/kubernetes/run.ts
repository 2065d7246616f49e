// `npm run test:kubernetes [-- VITEST ARGUMENTS]`: runs the suites on the cluster of ONCEMQ_TEST_KUBECONFIG or,
// without it, on a throw-away one.
import { execa } from "execa";
import { startCluster } from "./cluster/index.ts";

// A signal ends the tests and not this process, which still has the cluster to remove.
const interrupted = new AbortController();
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => interrupted.abort());

const cluster = process.env.ONCEMQ_TEST_KUBECONFIG ? undefined : await startCluster();
try {
  const vitest = ["vitest", "run", "--project", "kubernetes", "--no-file-parallelism", "--reporter", "verbose"];
  const { exitCode } = await execa({
    env: cluster?.env,
    stdio: "inherit",
    preferLocal: true,
    reject: false,
    cancelSignal: interrupted.signal,
  })`${[...(cluster?.enter ?? []), ...vitest, ...process.argv.slice(2)]}`;
  process.exitCode = exitCode ?? 1;
} finally {
  await cluster?.stop();
}
