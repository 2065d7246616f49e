/** Formats that teams keep their topology in and that are not read. Each gets a refusal that says what to do. */
import { isFields } from "./part.ts";

const EXPORT =
  'Export the live broker instead: "rabbitmqctl export_definitions definitions.json" writes a file to give here, or give its management URL.';

export function refuseTerraform(path: string, text: string): void {
  const isSource = /\.(tf|tofu|tfvars|tfstate)(\.json)?$/i.test(path) || /^(resource|provider) +"rabbitmq/m.test(text);
  if (isSource || /"terraform_version"\s*:/.test(text.slice(0, 1000))) {
    throw new Error(`This is a Terraform file, whose values only Terraform can resolve. ${EXPORT}`);
  }
}

/** Rascal keys its vhosts by name, where definitions have a list. */
export function refuseRascal(config: unknown): void {
  if (!isFields(config)) return;
  const { vhosts } = isFields(config.rascal) ? config.rascal : config;
  if (isFields(vhosts) && Object.values(vhosts).some(isFields)) {
    throw new Error(`This is a Rascal configuration, which Rascal completes when it starts. ${EXPORT}`);
  }
}

/** For a file that could not be read. Values files may hold such actions inside strings, and are still read. */
export function refuseHelmTemplate(text: string): void {
  if (/(^|[:-] )\s*\{\{-?\s*(\.|\$|(if|range|with|include|template|tpl|toYaml)\b)/m.test(text.slice(0, 100_000))) {
    throw new Error('This is a Helm template. Render it first: "helm template CHART | oncemq check -".');
  }
}
