// Starts the program and reads its answer.

import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { type FileHandle, mkdtemp, open, readFile, rm } from "node:fs/promises";
import { constants, tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

import { IncompleteError, LeftoffError } from "./errors.js";
import type { Failed, RunEvent, RunResult } from "./types.js";

const POLL_MS = 100;
const USAGE = 2;

export interface Settings {
  /** Changes to this process's environment. `undefined` takes a variable away. */
  env?: { [name: string]: string | undefined } | undefined;
  /** Another leftoff than the one that came with this package. */
  program?: string | undefined;
  /** Gets each warning of a command that succeeded. By default, `console.warn`. */
  onWarning?: ((line: string) => void) | undefined;
}

export interface Stoppable {
  /** Aborting it sends SIGTERM, after which a run still hands its work off. */
  signal?: AbortSignal | undefined;
}

export interface Fed extends Stoppable {
  /** Standard input. */
  input?: string | undefined;
}

export interface Observed extends Stoppable {
  /** Gets each checkpoint, snapshot and failure as it happens. */
  onEvent?: ((event: RunEvent) => void) | undefined;
}

type Value = undefined | boolean | number | string | ReadonlyArray<number | string>;
type Options = { [name: string]: Value };

interface Call {
  name: string;
  options: Options;
  positionals: Value[];
  /** What goes after `--`, if the command has such an argument. */
  last?: Value[];
}

/** The leftoff program that came with this package. */
export function programPath(): string {
  const name = `leftoff-${process.platform}-${process.arch}`;
  try {
    return require.resolve(`${name}/leftoff`);
  } catch {
    throw new LeftoffError(`the leftoff program is missing; install ${name}`, "not_found", 1);
  }
}

/** No value is ever taken for an option. */
function wordsOf({ name, options, positionals, last }: Call, usual: Options): string[] {
  const words = (values: Value[]) => values.flatMap((value) => value ?? []).map(String);
  const flags = Object.keys({ ...usual, ...options }).flatMap((option) => {
    const value = options[option] ?? usual[option];
    if (typeof value === "boolean") return value ? [`--${option}`] : [];
    return words([value]).map((word) => `--${option}=${word}`);
  });
  const [before, after] = last ? [words(positionals), words(last)] : [[], words(positionals)];
  const doubtful = before.find((word) => word.startsWith("-"));
  if (doubtful) throw new LeftoffError(`"${doubtful}" would be taken for an option`, "usage", USAGE);
  return [...name.split(" "), ...flags, ...before, ...(after.length ? ["--", ...after] : [])];
}

export class Client {
  readonly path: string;

  constructor(
    path: string,
    private readonly options: Options,
    private readonly settings: Settings,
  ) {
    this.path = resolve(path);
  }

  protected async call<T>(
    how: "json" | "text" | "exit" | "result",
    call: Call,
    { input, signal, onEvent }: Fed & Observed = {},
  ): Promise<T> {
    signal?.throwIfAborted();
    if (how === "result") return (await this.observe(call, { signal, onEvent })) as T;
    if (how === "exit") return (await exitOf(this.start(call, {}, "inherit"), signal)) as T;
    const child = this.start(call, { json: true }, "pipe");
    // A command may end without reading its input.
    child.stdin!.on("error", () => {}).end(input);
    const [code, printed, said] = await Promise.all([
      exitOf(child, signal),
      text(child.stdout!),
      text(child.stderr!),
    ]);
    if (code !== 0) throw failure(code, printed, said.trim());
    for (const line of said.split("\n").filter(Boolean)) (this.settings.onWarning ?? console.warn)(line);
    return how === "json" ? JSON.parse(printed) : (printed as T);
  }

  private start(call: Call, own: Options, stdio: "inherit" | "pipe"): ChildProcess {
    const { env, program = programPath() } = this.settings;
    const words = ["-C", this.path, ...wordsOf(call, { ...this.options, ...own })];
    return spawn(program, words, { stdio, env: { ...process.env, ...env } });
  }

  private async observe(call: Call, { signal, onEvent }: Observed): Promise<RunResult> {
    const folder = await mkdtemp(join(tmpdir(), "leftoff-"));
    const files = { "result-file": join(folder, "result"), "events-file": join(folder, "events") };
    const events = await open(files["events-file"], "a+");
    try {
      const child = this.start(call, files, "inherit");
      const exit = exitOf(child, signal);
      try {
        for await (const line of linesOf(events, exit)) onEvent?.(JSON.parse(line));
      } finally {
        // If `onEvent` threw, the agent is stopped and its work handed off.
        child.kill();
        await exit;
      }
      const [code, written] = [await exit, await readFile(files["result-file"], "utf8").catch(() => "")];
      if (!written) throw failure(code, "", "");
      const result: RunResult = JSON.parse(written);
      if ("run" in result) return result;
      // leftoff could not set itself up, and ran the agent bare.
      if (result.exit_code === null) return { ...result, exit_code: code };
      throw new LeftoffError(result.error, result.kind, code);
    } finally {
      await events.close();
      await rm(folder, { recursive: true });
    }
  }
}

/** The exit code, as a shell gives it. */
async function exitOf(child: ChildProcess, signal: AbortSignal | undefined): Promise<number> {
  const stop = () => child.kill();
  signal?.addEventListener("abort", stop);
  if (signal?.aborted) stop();
  try {
    const [code, killer] = await once(child, "exit");
    return code ?? 128 + constants.signals[killer as NodeJS.Signals];
  } finally {
    signal?.removeEventListener("abort", stop);
  }
}

/** The lines of a file that grows until `end`. */
async function* linesOf(file: FileHandle, end: Promise<unknown>): AsyncGenerator<string> {
  let rest = Buffer.alloc(0);
  for (let hasEnded = false; !hasEnded; ) {
    hasEnded = await Promise.race([end.then(() => true), sleep(POLL_MS, false)]);
    rest = Buffer.concat([rest, await file.readFile()]);
    const whole = rest.lastIndexOf("\n") + 1;
    yield* rest.toString("utf8", 0, whole).split("\n").slice(0, -1);
    rest = rest.subarray(whole);
  }
}

function failure(code: number, printed: string, said: string): LeftoffError {
  const message = said || `leftoff exited with ${code}`;
  let value: Partial<Failed> | null;
  try {
    value = JSON.parse(printed);
  } catch {
    return new LeftoffError(message, code > 128 ? "interrupted" : code === USAGE ? "usage" : "other", code);
  }
  if (!value?.kind || !value.error) return new IncompleteError(message, code, value);
  return new LeftoffError(value.error, value.kind, code, value.hint, value.conflicts);
}
