import { PolicyPack } from "@pulumi/policy";
import { crossGuardPolicies } from "./policies.ts";

new PolicyPack("oncemq", { policies: crossGuardPolicies() });
