import * as grpc from "@grpc/grpc-js";

type Handler = (request: never) => unknown;

/** Serves a Pulumi plugin over gRPC on a loopback port, and prints the port. Omitted methods answer "unimplemented". */
export function serve(service: object, handlers: Record<string, Handler>): void {
  const server = new grpc.Server({ "grpc.max_receive_message_length": -1 });
  const unary = Object.entries(handlers).map(([name, handler]): [string, grpc.handleUnaryCall<unknown, unknown>] => [
    name,
    ({ request }, reply) => {
      new Promise((resolve) => resolve(handler(request as never))).then(
        (response) => reply(null, response),
        (error: Error) => reply({ code: grpc.status.UNKNOWN, details: error.message }),
      );
    },
  ]);
  server.addService(service as grpc.ServiceDefinition, Object.fromEntries(unary));
  server.bindAsync("127.0.0.1:0", grpc.ServerCredentials.createInsecure(), (error, port) => {
    if (error) throw error;
    console.log(port);
  });
  // Standard input ends when the engine dies. A program that outlived it would retry its logging for ever.
  process.stdin.on("end", () => process.exit(1)).resume();
}
