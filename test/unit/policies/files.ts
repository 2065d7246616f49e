import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll } from "vitest";
import { packagePath } from "../../../infra/base/package.ts";

export const SHOP = packagePath("test/fixtures/definitions/shop.json");
export const shopText = readFileSync(SHOP, "utf8");

/** Names that would be code, markup or a terminal's commands if they were pasted in as they are. */
export const HOSTILE = [
  '"); process.exit(9); ("',
  "`${process.exit(9)}` \\",
  "a\u2028process.exit(9)\u202e",
  '"] --> end; click n0 "x" %% <img src=x>',
  "[link](other.md) {0} #quot; **b**",
  "constructor",
  "заказы 注文 طلبات 📦",
];

/** A folder for one test file. It lies in the checkout, so that a topology in it finds oncemq. */
export function folder() {
  mkdirSync(packagePath(".tmp"), { recursive: true });
  const dir = mkdtempSync(packagePath(".tmp", "files-"));
  afterAll(() => rmSync(dir, { recursive: true }));
  const write = (name: string, content: string | Buffer) => {
    writeFileSync(join(dir, name), content);
    return join(dir, name);
  };
  return { dir, write };
}
