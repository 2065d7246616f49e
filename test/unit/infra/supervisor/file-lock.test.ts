import { readdirSync } from "node:fs";
import { execa } from "execa";
import { expect, onTestFinished, test } from "vitest";
import { withFileLock } from "../../../../infra/supervisor/file-lock.ts";
import { folder } from "../../policies/files.ts";

const { dir } = folder();
const busy = (file: string): never => {
  throw new Error(`Busy: ${file}`);
};

test("a lock keeps a second process out, until its holder is killed", async () => {
  const module = new URL("../../../../infra/supervisor/file-lock.ts", import.meta.url).href;
  const script = `const { withFileLock } = await import(process.argv[1]);
    await withFileLock(process.argv[2], () => new Promise(() => { process.send("held"); setInterval(() => {}, 1000); }));`;
  const holder = execa({
    ipc: true,
    reject: false,
  })`${process.execPath} --import tsx --input-type module --eval ${script} ${module} ${dir}`;
  onTestFinished(() => void holder.kill("SIGKILL"));
  await holder.getOneMessage();
  await expect(withFileLock(dir, async () => "ran", busy)).rejects.toThrow(`Busy: ${dir}/${holder.pid}`);

  holder.kill("SIGKILL");
  await holder;
  expect(await withFileLock(dir, async () => "ran", busy)).toBe("ran");
  expect(readdirSync(dir)).toEqual([]);
});
