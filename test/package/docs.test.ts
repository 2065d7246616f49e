import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import ts from "typescript";
import { expect, it } from "vitest";
import { packagePath } from "../../infra/base/package.ts";

const pages = ["README.md", ...readdirSync(packagePath("docs")).map((name) => `docs/${name}`)].map((name) => ({
  path: packagePath(name),
  text: readFileSync(packagePath(name), "utf8"),
}));

it("type-checks every TypeScript example as a module of its own", () => {
  const examples = new Map(
    pages.flatMap(({ path, text }) =>
      [...text.matchAll(/^```ts\n([^]*?)^```/gm)].map(([, code], index) => [`${path}.${index + 1}.mts`, code!]),
    ),
  );
  expect(examples.size).toBeGreaterThan(5);
  const { config } = ts.readConfigFile(packagePath("tsconfig.json"), ts.sys.readFile);
  const { options } = ts.parseJsonConfigFileContent(config, ts.sys, packagePath());
  const host = ts.createCompilerHost(options);
  host.readFile = (name) => examples.get(name) ?? ts.sys.readFile(name);
  const program = ts.createProgram([...examples.keys()], options, host);
  const problems = [...examples.keys()].flatMap((name) => {
    const file = program.getSourceFile(name);
    return [...program.getSyntacticDiagnostics(file), ...program.getSemanticDiagnostics(file)];
  });
  expect(ts.formatDiagnostics(problems, host)).toBe("");
});

it("links only to files that exist, and from the README to every page", () => {
  const targets = ({ path, text }: (typeof pages)[number]) =>
    [...text.matchAll(/\]\((?!https?:)([^)#]+)[^)]*\)/g)].map(([, link]) => join(dirname(path), link!));
  expect(pages.flatMap(targets).filter((path) => !existsSync(path))).toEqual([]);
  expect(
    pages
      .slice(1)
      .filter(({ path }) => !targets(pages[0]!).includes(path))
      .map(({ path }) => path),
  ).toEqual([]);
});

it("links only to headings that exist", () => {
  const anchor = (heading: string) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-");
  const headings = pages.flatMap(({ path, text }) =>
    [...text.matchAll(/^#+ (.+)/gm)].map(([, heading]) => `${path}#${anchor(heading!)}`),
  );
  const links = pages.flatMap(({ path, text }) =>
    [...text.matchAll(/\]\((?!https?:)([^)#]*)(#[^)]+)\)/g)].map(
      ([, file, hash]) => `${file ? join(dirname(path), file) : path}${hash}`,
    ),
  );
  expect(links.length).toBeGreaterThan(20);
  expect(links.filter((link) => !headings.includes(link))).toEqual([]);
});
