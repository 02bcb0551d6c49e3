// The installed TypeScript client, with the program that came in its packages.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { basename, dirname, join } from "node:path";
import { after, test } from "node:test";

import { IncompleteError, LeftoffError, type Restored, Workspace } from "leftoff";

const top = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), "client-")));
after(() => fs.rmSync(top, { recursive: true, force: true, maxRetries: 5 }));

function machines(): { source: Workspace; target: Workspace; file: string } {
  const root = fs.mkdtempSync(join(top, "world-"));
  const machine = (name: string) => {
    const project = join(root, name, "my project");
    fs.mkdirSync(project, { recursive: true });
    const bare = Object.fromEntries(Object.keys(process.env).map((it) => [it, undefined]));
    const env = { ...bare, PATH: process.env.PATH, HOME: dirname(project) };
    return new Workspace(project, { task: "job", store: join(root, "store"), env });
  };
  const source = machine("source");
  const file = join(source.path, "a.txt");
  fs.writeFileSync(file, "one\n");
  const script = "git init -q; git add .; git -c user.name=D -c user.email=d@example.com commit -qm 1";
  execFileSync("sh", ["-ec", script], { cwd: source.path });
  return { source, target: machine("target"), file };
}

test("every command has a method, however the package is loaded", () => {
  const help = execFileSync("node_modules/.bin/leftoff", ["--help"], { encoding: "utf8" });
  const commands = help.split("Options:")[0].match(/(?<=^ {2})[a-z]+/gm) ?? [""];
  assert(commands.includes("snapshot"));
  const methods = Object.getOwnPropertyNames(Workspace.prototype).map((it) => it.split(/[A-Z]/)[0]);
  assert.deepEqual(commands.filter((command) => !methods.includes(command)), []);
  assert.equal(createRequire(import.meta.url)("leftoff").Workspace, Workspace);
});

test("the package's command is the program itself", async () => {
  const { source } = machines();
  const words = ["-C", source.path, "run", "--", "sh", "-c", "echo ready; exec sleep 300"];
  const env = { PATH: process.env.PATH, HOME: dirname(source.path) };
  const child = spawn("node_modules/.bin/leftoff", words, { env });
  await once(child.stdout, "data");
  child.kill();
  assert.deepEqual(await once(child, "exit"), [143, null]);
  assert.equal((await source.log())[0].status, "cancelled");
});

test("work is handed off", async () => {
  const { source, target, file } = machines();
  fs.writeFileSync(file, "two\n");
  await source.snapshot({ dryRun: true });
  assert.deepEqual(await source.tasks(), []);
  const manifest = await source.snapshot();
  assert.equal((await target.restore({ dryRun: true })).dry_run, true);
  assert.equal((await target.restore()).snapshot, manifest?.id);
  assert.equal(fs.readFileSync(join(target.path, "a.txt"), "utf8"), "two\n");
  assert.deepEqual(await target.list({ task: "other" }), []);
});

test("values stay values", async () => {
  const { source, file } = machines();
  const message = "--json 'quoted' é";
  const { id } = await source.checkpoint({ message });
  assert.equal((await source.timeline({ limit: 1 }))[0].label, message);
  await source.begin("-n", { title: "-x" });
  for (const path of [file, join(source.path, "-b")]) fs.writeFileSync(path, "two\n");
  assert.deepEqual((await source.end("-n", { exitCode: -1 })).changed_files, ["-b", "a.txt"]);
  await source.rewind(id, { paths: ["-b"] });
  assert.deepEqual(fs.readdirSync(source.path), [".git", "a.txt"]);
  assert.match((await source.diff(id, { paths: file })).diff, /\+two/);
  await assert.rejects(source.rewind("--dry-run"), { kind: "usage" });
  assert.notDeepEqual(await source.keyNew(), await source.keyNew());
  assert.match(await source.completions("bash"), /complete/);
});

test("errors have kinds", async () => {
  const { source, target, file } = machines();
  await assert.rejects(target.restore(), { kind: "no_snapshot", exitCode: 1 });
  await source.snapshot();
  await target.restore();
  fs.writeFileSync(file, "theirs\n");
  fs.writeFileSync(join(target.path, "a.txt"), "mine\n");
  await source.snapshot();
  const error = await target.restore().catch((error: unknown) => error);
  assert(error instanceof LeftoffError && error.kind === "conflict");
  assert.deepEqual(error.conflicts.map(({ path }) => basename(path)), ["a.txt"]);
  const lost = new Workspace(source.path, { program: join(top, "nothing") });
  await assert.rejects(lost.log(), { code: "ENOENT" });
  await assert.rejects(lost.run("true"), { code: "ENOENT" });
});

test("what is done in part rejects with its result", async () => {
  const { source, target } = machines();
  const note = join(source.path, "../note");
  fs.writeFileSync(note, "outside\n");
  await source.declare(note);
  await source.snapshot();
  const error = await target.restore().catch((error: unknown) => error);
  assert(error instanceof IncompleteError && error.exitCode === 3);
  assert.equal((error.result as Restored).outside.length, 1);
});

test("a run tells its events and can be stopped", async () => {
  const [{ source }, stop, events] = [machines(), new AbortController(), new Set<string>()];
  const result = await source.run(["sh", "-c", "echo two >> a.txt; exec sleep 300"], {
    checkpointInterval: "100ms",
    signal: stop.signal,
    onEvent(event) {
      events.add(event.event);
      if (event.event === "stored" && event.complete) stop.abort();
    },
  });
  assert.deepEqual([result.exit_code, result.handoff.status], [143, "complete"]);
  assert.deepEqual(events, new Set(["checkpoint", "stored"]));
  assert.equal((await source.run(["sh", "-c", "exit 7"])).exit_code, 7);
  await assert.rejects(source.run("./nothing"), { kind: "not_started" });
});

/** Never called. The type checker fails if it finds one of these to be right. */
export async function mistakes(workspace: Workspace): Promise<unknown> {
  // @ts-expect-error
  await workspace.restore({ dryRun: "yes" });
  // @ts-expect-error
  await workspace.end("job", { status: "nonsense" });
  // @ts-expect-error
  await workspace.download();
  // @ts-expect-error
  return (await workspace.restore()).nothing;
}
