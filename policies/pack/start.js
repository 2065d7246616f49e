import { load } from "../../load.js";

// Pulumi loads this file with require(), which rules out a top-level await. It reports a rejection itself.
void load("policies/pack/serve");
