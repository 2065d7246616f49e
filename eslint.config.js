import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import tseslint from "typescript-eslint";

/** Keeps a folder from importing what lies downstream of it. See docs/architecture.md. */
function layer(files, folders, packages = []) {
  const patterns = [
    { regex: `^(\\.\\./)+(${[...folders, "test", "examples", "bench"].join("|")})/`, message: "It lies downstream." },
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
  layer("consumer-kit/**", ["topology", "policies", "infra", "operations", "cli"], ["@pulumi/", "oncemq"]),
  layer("topology/**", ["consumer-kit", "policies", "infra", "operations", "cli"], ["@pulumi/", "node:(fs|net|http)"]),
  layer("policies/**", ["consumer-kit", "infra", "operations", "cli"]),
  layer("infra/**", ["operations", "cli"]),
  layer("operations/**", ["cli"]),
  layer("cli/**", []),
);
