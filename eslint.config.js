import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import tseslint from "typescript-eslint";
import { layers } from "./eslint.layers.js";

/** Keeps these files from importing these packages, and the inner files of the embedded engine. */
function restrict(files, packages = []) {
  const patterns = [
    { regex: "/embedded/(?!index\\.ts$)", message: "The embedded runtime has one entry: its index." },
    ...packages.map((name) => ({ regex: `^${name}`, message: "This folder must work without it." })),
  ];
  return { files: [files], rules: { "no-restricted-imports": ["error", { patterns }] } };
}

export default defineConfig(
  { ignores: ["**/dist", ".tmp", ".oncemq"] },
  js.configs.recommended,
  tseslint.configs.strict,
  {
    files: ["{topology,policies,infra,consumer-kit,operations,cli,examples,bench,template}/**/*.{ts,mts}"],
    extends: [tseslint.configs.recommendedTypeCheckedOnly],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      "@typescript-eslint/explicit-function-return-type": ["error", { allowExpressions: true }],
      "@typescript-eslint/switch-exhaustiveness-check": ["error", { considerDefaultExhaustiveForUnions: true }],
    },
  },
  { rules: { "@typescript-eslint/no-unused-vars": ["error", { ignoreRestSiblings: true, argsIgnorePattern: "^_" }] } },
  {
    files: ["**/*.js"],
    languageOptions: { globals: { process: "readonly", console: "readonly", URL: "readonly" } },
  },
  {
    files: ["test/**"],
    rules: { "@typescript-eslint/no-non-null-assertion": "off", "@typescript-eslint/no-explicit-any": "off" },
  },
  layers,
  restrict("{policies,infra,operations,cli}/**"),
  restrict("consumer-kit/**", ["@pulumi/", "oncemq"]),
  restrict("topology/**", ["@pulumi/", "node:(fs|net|http)"]),
);
