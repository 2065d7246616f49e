/** An input that cannot be read. The exit code tells it from a check that found errors. */
export class InputError extends Error {
  readonly exitCode = 2;
}

/** Makes any failure of `read` an InputError that starts with the input's name. */
export async function reading<T>(name: string, read: () => Promise<T> | T): Promise<T> {
  try {
    return await read();
  } catch (cause) {
    if (cause instanceof InputError) throw cause;
    throw new InputError(`${name}: ${cause instanceof Error ? cause.message : String(cause)}`, { cause });
  }
}
