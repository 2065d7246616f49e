import { BROKER_VERSIONS } from "../broker-versions.ts";
import type { Rule } from "../rule.ts";

const { asOf, supportEnds, advisories } = BROKER_VERSIONS;
const byNumber = new Intl.Collator("en", { numeric: true }).compare;

function supportProblem(series: string, today: string): string | undefined {
  const end = supportEnds[series];
  if (end) return today > end ? `Community support for ${series} ended on ${end}` : undefined;
  const isOlder = Object.keys(supportEnds).every((known) => byNumber(series, known) < 0);
  return isOlder ? `Community support for ${series} has ended` : undefined;
}

function advisoryProblem(series: string, version: string): string | undefined {
  const open = advisories.flatMap(({ fixedIn, ...advisory }) =>
    fixedIn
      .filter((fix) => fix.startsWith(`${series}.`) && byNumber(version, fix) < 0)
      .map((fix) => ({ ...advisory, fix })),
  );
  const [first] = open;
  if (!first) return undefined;
  const more = open.length > 1 ? `, and ${open.length - 1} more` : "";
  const fix = open
    .map((each) => each.fix)
    .sort(byNumber)
    .at(-1);
  return `It has ${first.id}, by which ${first.harm}${more}: upgrade to ${fix} or later`;
}

export const brokerVersion: Rule = {
  name: "broker-version",
  severity: "warning",
  description: `The broker's series is out of community support, or its version has a serious security advisory. The table is that of ${asOf}.`,
  *stack(_, { description, input: { today } }) {
    const [version, series, patch] = /^(\d+\.\d+)(\.\d+)?/.exec(description.version ?? "") ?? [];
    if (!today || !version || !series) return;
    const unsupported = supportProblem(series, today);
    const problems = [
      patch && advisoryProblem(series, version),
      unsupported && `${unsupported}: plan an upgrade, unless you have commercial support`,
    ].filter(Boolean);
    if (problems.length > 0) yield { name: "RabbitMQ", message: `is version ${version}. ${problems.join(". ")}.` };
  },
};
