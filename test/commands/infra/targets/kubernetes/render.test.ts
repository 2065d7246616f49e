import { execa } from "execa";
import { expect, test } from "vitest";
import { parseAllDocuments } from "yaml";
import { packagePath } from "../../../../../infra/base/package.ts";

test("oncemq render prints the shipped staging stack, with no cluster and no password", async () => {
  const { stdout } = await execa({ cwd: packagePath() })`${process.execPath} cli/oncemq.js render`;
  const objects = parseAllDocuments(stdout, { version: "1.1" }).map((each) => each.toJS());
  expect(objects[0]).toMatchObject({ kind: "Namespace", metadata: { name: "oncemq-staging" } });
  expect(objects.filter(({ kind }) => kind === "StatefulSet")).toHaveLength(4);
  const secrets = objects.filter(({ kind }) => kind === "Secret");
  expect(secrets.map(({ metadata }) => metadata.name)).toContain("oncemq-app-billing");
  for (const { data } of secrets) for (const text of Object.values(data)) expect(text).toContain("<redacted>");
});
