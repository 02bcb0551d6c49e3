import type { Conflict, FailureKind } from "./types.js";

/** A command failed. `kind` is stable, and the message and `hint` are for people. */
export class LeftoffError extends Error {
  override name = "LeftoffError";

  constructor(
    message: string,
    readonly kind: FailureKind,
    readonly exitCode: number,
    readonly hint: string | null = null,
    readonly conflicts: Conflict[] = [],
  ) {
    super(message);
  }
}

/** A command was done in part, or found damage. `result` is what it would have given back. */
export class IncompleteError extends LeftoffError {
  override name = "IncompleteError";

  constructor(
    message: string,
    exitCode: number,
    readonly result: unknown,
  ) {
    super(message, "other", exitCode);
  }
}
