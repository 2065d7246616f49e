// The ESLint rules behind "Layers" in docs/architecture.md. They count every import: type-only and dynamic ones too.
import { existsSync, readFileSync } from "node:fs";
import { dirname, relative, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import ts from "typescript";

const ROOT = dirname(fileURLToPath(import.meta.url));

/** The other top-level folders that each one may import. */
const FOLDERS = {
  "consumer-kit": [],
  topology: [],
  policies: ["topology"],
  infra: ["consumer-kit", "topology", "policies"],
  operations: ["consumer-kit", "topology", "policies", "infra"],
  cli: ["consumer-kit", "topology", "policies", "infra", "operations"],
};

/**
 * The layers inside a folder. A subfolder may import itself and earlier lines, but not its neighbours on one line.
 * "." stands for the files directly in the folder.
 */
const LAYERS = {
  "consumer-kit": [
    ["core"],
    ["broker", "stores"],
    ["guards", "publisher"],
    ["consumer", "outbox"],
    ["adapters"],
    ["."],
    ["testing"],
  ],
  infra: [
    ["base"],
    ["clients", "supervisor"],
    ["config", "plugins", "change"],
    ["pulumi"],
    ["targets/local", "targets/kubernetes", "targets/existing"],
    ["."],
  ],
  operations: [
    ["support", "inputs"],
    ["stack"],
    ["verify", "drill", "migrate", "parked", "outbox", "rotate", "demo"],
    ["commands"],
  ],
};

/** A file's top-level folder and, where that has layers, its layer and the layer's line. The line is -1 for none. */
function placeOf(file) {
  const [folder, ...rest] = relative(ROOT, file).split(/[\\/]/);
  const holds = (layer) => (layer === "." ? rest.length === 1 : rest.join("/").startsWith(`${layer}/`));
  const line = LAYERS[folder]?.findIndex((layers) => layers.some(holds));
  const layer = LAYERS[folder]?.[line]?.find(holds);
  return { folder, line, layer, label: layer && layer !== "." ? `${folder}/${layer}/` : `${folder}/` };
}

/** The files that this text imports by a relative path, each with the position of that path. */
function importsOf(file, text) {
  return ts
    .preProcessFile(text)
    .importedFiles.filter(({ fileName }) => fileName.startsWith("."))
    .map(({ fileName, pos }) => ({ target: resolve(dirname(file), fileName), pos }));
}

/** Makes a rule from a function that says what is wrong with one import, if anything. */
function importRule(checkImport, checkFile) {
  return {
    create: (context) => ({
      Program() {
        const { filename, sourceCode } = context;
        const problem = checkFile?.(filename);
        if (problem) return context.report({ loc: { line: 1, column: 0 }, message: problem });
        for (const { target, pos } of importsOf(filename, sourceCode.text)) {
          const message = checkImport(filename, target);
          if (message) context.report({ loc: sourceCode.getLocFromIndex(pos), message });
        }
      },
    }),
  };
}

function layerViolation(file, target) {
  const [from, to] = [placeOf(file), placeOf(target)];
  if (from.folder !== to.folder) {
    return FOLDERS[from.folder].includes(to.folder) ? undefined : `${from.folder}/ must not import ${to.folder}/.`;
  }
  if (from.layer === to.layer || to.line < from.line) return undefined;
  return `${from.label} must not import ${to.label}, which is ${to.line === from.line ? "its neighbour" : "a later layer"}.`;
}

function missingLayer(file) {
  return placeOf(file).line === -1
    ? "This file is in no layer. Move it, or add its folder to eslint.layers.js."
    : undefined;
}

const saved = new Map();

function savedImports(file) {
  if (!saved.has(file)) saved.set(file, existsSync(file) ? importsOf(file, readFileSync(file, "utf8")) : []);
  return saved.get(file);
}

function cycle(file, target) {
  // A map grows while it is iterated, so this is a breadth-first search, and finds the shortest cycle.
  const paths = new Map([[target, [file, target]]]);
  for (const [current, path] of paths) {
    if (current === file) return `Import cycle: ${path.map((each) => relative(ROOT, each)).join(" -> ")}`;
    for (const { target: next } of savedImports(current)) if (!paths.has(next)) paths.set(next, [...path, next]);
  }
  return undefined;
}

export const layers = {
  files: Object.keys(FOLDERS).map((folder) => `${folder}/**/*.ts`),
  plugins: { imports: { rules: { layers: importRule(layerViolation, missingLayer), "no-cycles": importRule(cycle) } } },
  rules: { "imports/layers": "error", "imports/no-cycles": "error" },
};
