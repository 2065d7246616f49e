// Import this module before amqplib. CommonJS packages load Node's own modules with `require`. In an ES module bundle,
// esbuild replaces `require` with a stub that calls a global `require`, and throws if there is none. This module adds
// that global, for Node's own modules only. Anywhere else `require` is absent or works, and nothing is added.

if (typeof require === "function") {
  try {
    // eslint-disable-next-line @typescript-eslint/no-require-imports
    require("node:events");
  } catch {
    Object.assign(globalThis, { require: requireBuiltin });
  }
}

function requireBuiltin(name: string): object {
  const builtin = process.getBuiltinModule(name);
  if (builtin) return builtin;
  throw Object.assign(new Error(`Cannot find module "${name}": it is not in this bundle`), {
    code: "MODULE_NOT_FOUND",
  });
}

export {};
