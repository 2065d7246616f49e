import type { Finding } from "./finding.ts";
import type { Rule } from "./rule.ts";

export interface Artifact {
  /** A URI reference: relative to the repository's root, for a code review to find it. */
  uri: string;
  line(finding: Finding): number | undefined;
}

/** Findings as a SARIF 2.1.0 log. Each has a physical location, as GitHub refuses a whole log in which one lacks it. */
export function sarif(findings: Finding[], rules: Rule[], artifact: Artifact): object {
  const indexes = new Map(rules.map(({ name }, i) => [name, i]));
  return {
    $schema: "https://json.schemastore.org/sarif-2.1.0.json",
    version: "2.1.0",
    runs: [
      {
        tool: {
          driver: {
            name: "oncemq",
            rules: rules.map(({ name, description, severity }) => ({
              id: name,
              shortDescription: { text: literal(description) },
              defaultConfiguration: { level: severity },
            })),
          },
        },
        results: findings.map((finding) => ({
          ruleId: finding.rule,
          ruleIndex: indexes.get(finding.rule),
          level: finding.severity,
          message: { text: literal(finding.message) },
          locations: [
            {
              physicalLocation: {
                artifactLocation: { uri: artifact.uri },
                region: { startLine: artifact.line(finding) ?? 1 },
              },
              logicalLocations: [
                {
                  name: finding.name,
                  kind: finding.kind,
                  properties: { vhost: finding.vhost, routingKey: finding.routingKey },
                },
              ],
            },
          ],
        })),
      },
    ],
  };
}

/** Even plain text in SARIF has links, as [text](target), and placeholders, as {0}. */
function literal(text: string): string {
  return text.replace(/[[\]]/g, "\\$&").replace(/[{}]/g, "$&$&");
}
