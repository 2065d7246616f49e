import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";

const onServers = {
  globalSetup: "test/support/global-setup.ts",
  testTimeout: 180_000,
  hookTimeout: 300_000,
  expect: { poll: { timeout: 60_000, interval: 50 } },
};

const slow = {
  testTimeout: 600_000,
  hookTimeout: 900_000,
  expect: { poll: { timeout: 180_000, interval: 500 } },
};

export default defineConfig({
  resolve: {
    alias: [{ find: /^oncemq\/([a-z-]+)$/, replacement: fileURLToPath(new URL("./$1/index.ts", import.meta.url)) }],
  },
  test: {
    maxWorkers: 2,
    projects: [
      { extends: true, test: { name: "unit", include: ["test/unit/**/*.test.ts"], testTimeout: 60_000 } },
      { extends: true, test: { name: "commands", include: ["test/commands/**/*.test.ts"], testTimeout: 60_000 } },
      { extends: true, test: { name: "servers", include: ["test/servers/**/*.test.ts"], ...onServers } },
      { extends: true, test: { name: "lifecycle", include: ["test/lifecycle/**/*.test.ts"], ...onServers } },
      { extends: true, test: { name: "drill", include: ["test/drill/**/*.test.ts"], ...onServers, ...slow } },
      { extends: true, test: { name: "package", include: ["test/package/**/*.test.ts"], ...slow } },
      {
        extends: true,
        test: { name: "upgrade", include: ["test/upgrade/**/*.test.ts"], ...slow, expect: onServers.expect },
      },
      { extends: true, test: { name: "orms", include: ["test/orms/*.test.ts"], ...onServers } },
      { extends: true, test: { name: "spring", include: ["test/spring/**/*.test.ts"], ...onServers } },
      { extends: true, test: { name: "kubernetes", include: ["test/kubernetes/**/*.test.ts"], ...slow } },
    ],
  },
});
