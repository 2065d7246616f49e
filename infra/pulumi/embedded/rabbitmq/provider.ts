/** Replaces pulumi-resource-rabbitmq. It implements Pulumi's provider protocol for the resource types in kinds.ts. */
import { readFileSync } from "node:fs";
import plugin from "@pulumi/pulumi/proto/plugin_pb.js";
import { ResourceProviderService } from "@pulumi/pulumi/proto/provider_grpc_pb.js";
import type * as Rpc from "@pulumi/pulumi/proto/provider_pb.js";
import rpc from "@pulumi/pulumi/proto/provider_pb.js";
import empty from "google-protobuf/google/protobuf/empty_pb.js";
import struct, { type Struct } from "google-protobuf/google/protobuf/struct_pb.js";
import { hasUnknown } from "../../converge.ts";
import { Management, withLogin } from "../../../clients/management.ts";
import { serve } from "../serve.ts";
import { changedInputs } from "./changes.ts";
import { type Kind, KINDS } from "./kinds.ts";
import { PROVIDER_VERSION } from "./version.ts";

let broker: Management;

const fromRpc = (value: Struct | undefined): Record<string, unknown> => value?.toJavaScript() ?? {};
/** The JSON round trip drops undefined values, which protobuf refuses. */
const toRpc = (value: object): Struct => struct.Struct.fromJavaScript(JSON.parse(JSON.stringify(value)) as never);

function kindOf(request: { getUrn(): string }): Kind {
  const type = request.getUrn().split("::")[2]?.split("$").at(-1) ?? "";
  const kind = KINDS[type];
  if (!kind) throw new Error(`The embedded provider has no ${type}. Run this program with the stock Pulumi CLI.`);
  return kind;
}

function configure(request: Rpc.ConfigureRequest): Rpc.ConfigureResponse {
  // The engine does not know yet that this provider takes no secrets, and sends them wrapped.
  const entries = Object.entries(fromRpc(request.getArgs()) as Record<string, string | { value: string }>);
  const config = Object.fromEntries(
    entries.map(([name, value]) => [name, typeof value === "object" ? value.value : value]),
  );
  const required = (name: string): string => {
    const value = config[name] ?? process.env[`RABBITMQ_${name.toUpperCase()}`];
    if (!value) throw new Error(`The rabbitmq provider needs "${name}".`);
    return value;
  };
  for (const name of ["insecure", "clientcertFile", "clientkeyFile", "proxy"]) {
    if (config[name] && config[name] !== "false") {
      throw new Error(`The embedded provider has no "${name}" setting. Run this program with the stock Pulumi CLI.`);
    }
  }
  const ca = config.cacertFile ? readFileSync(config.cacertFile, "utf8") : undefined;
  broker = new Management(
    withLogin(required("endpoint"), { user: required("username"), password: required("password") }),
    { ca },
  );
  // Without `acceptSecrets`, the engine unwraps secret inputs and marks outputs of the same name as secret.
  return new rpc.ConfigureResponse().setSupportspreview(true);
}

function check(request: Rpc.CheckRequest): Rpc.CheckResponse {
  const news = fromRpc(request.getNews());
  const result = kindOf(request).schema.safeParse(news, { reportInput: true });
  const failures = (result.error?.issues ?? [])
    .filter(({ input }) => !hasUnknown(input ?? null))
    .map(({ path, message }) => new rpc.CheckFailure().setProperty(path.join(".")).setReason(message));
  return new rpc.CheckResponse().setInputs(toRpc(result.data ?? news)).setFailuresList(failures);
}

function diff(request: Rpc.DiffRequest): Rpc.DiffResponse {
  const changed = changedInputs(fromRpc(request.getOlds()), fromRpc(request.getNews()));
  const replaces = changed.filter((key) => kindOf(request).replacedBy.includes(key));
  const { DIFF_NONE, DIFF_SOME } = rpc.DiffResponse.DiffChanges;
  return (
    new rpc.DiffResponse()
      .setChanges(changed.length > 0 ? DIFF_SOME : DIFF_NONE)
      .setDiffsList(changed)
      .setReplacesList(replaces)
      // A named object must be deleted before its replacement. Bindings and permissions are created first.
      .setDeletebeforereplace(replaces.length > 0 && "name" in fromRpc(request.getNews()))
  );
}

async function create(request: Rpc.CreateRequest): Promise<Rpc.CreateResponse> {
  if (request.getPreview()) return new rpc.CreateResponse().setProperties(request.getProperties());
  const [kind, inputs] = [kindOf(request), fromRpc(request.getProperties())];
  const id = await kind.create(broker, inputs);
  const live = await kind.read(broker, id, inputs);
  if (!live) throw new Error(`${id} was created but cannot be read back.`);
  return new rpc.CreateResponse().setId(id).setProperties(toRpc(live));
}

async function update(request: Rpc.UpdateRequest): Promise<Rpc.UpdateResponse> {
  if (request.getPreview()) return new rpc.UpdateResponse().setProperties(request.getNews());
  const [kind, inputs] = [kindOf(request), fromRpc(request.getNews())];
  if (!kind.updatable) throw new Error("This resource doesn't support update.");
  await kind.create(broker, inputs);
  return new rpc.UpdateResponse().setProperties(toRpc((await kind.read(broker, request.getId(), inputs)) ?? inputs));
}

async function read(request: Rpc.ReadRequest): Promise<Rpc.ReadResponse> {
  const live = await kindOf(request).read(broker, request.getId(), fromRpc(request.getProperties()));
  if (!live) return new rpc.ReadResponse();
  const known = fromRpc(request.getInputs());
  const drifted = changedInputs({ ...live }, known).length > 0;
  return new rpc.ReadResponse()
    .setId(request.getId())
    .setProperties(toRpc(live))
    .setInputs(toRpc(drifted ? { ...live, propertiesKey: undefined } : known));
}

serve(ResourceProviderService, {
  getPluginInfo: () => new plugin.PluginInfo().setVersion(PROVIDER_VERSION),
  cancel: () => new empty.Empty(),
  configure,
  check,
  diff,
  create,
  read,
  update,
  async delete(request: Rpc.DeleteRequest) {
    await kindOf(request).remove(broker, request.getId());
    return new empty.Empty();
  },
});
