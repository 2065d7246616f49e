/** The reader of a file reports these two, since only the file's own text shows them. They judge nothing themselves. */
import type { Rule } from "../rule.ts";

export const importRefused: Rule = {
  name: "import-refused",
  severity: "error",
  description:
    "The broker refuses a definitions file for the way that it is written: a missing or unlisted vhost, a quoted boolean or number, a float, a null, a binding to a queue that the import skips. An import stops there, and a node that loads the file does not boot.",
};

export const importDiffers: Rule = {
  name: "import-differs",
  severity: "warning",
  description:
    "The broker takes a file, but not as it reads: it ignores a field, keeps one of two objects of a name, or binds without a routing key.",
};
