// Each case gives a session rights on one machine. A plain copy of the transcript must bring them
// to a second machine, or the case would prove nothing. `leftoff resume` must bring them to no third.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";

import { Machine, editJson, listen, scripts, until } from "./machines.mjs";

/** @typedef {(machine: Machine, resume: (...args: string[]) => string[]) => Promise<boolean>} Probe */

/** The one file under a folder whose name ends so. @param {string} folder @param {string} end */
function only(folder, end) {
  const found = fs.readdirSync(folder, { recursive: true, encoding: "utf8" }).filter((it) => it.endsWith(end));
  assert.equal(found.length, 1, `${folder} has ${found}`);
  return path.join(folder, found[0]);
}

/** @param {string} from @param {string} to */
function copy(from, to) {
  fs.mkdirSync(path.dirname(to), { recursive: true });
  fs.copyFileSync(from, to);
}

/** @param {string} world @param {string} harness @param {string} name */
async function machine(world, harness, name) {
  const made = new Machine(world, name);
  await made.install(harness);
  delete made.env.COPILOT_ALLOW_ALL;
  return made;
}

/** @param {Machine} first @param {string} harness
 * @param {(to: Machine) => Promise<(...args: string[]) => string[]>} carry copies, and gives the client's own resume command
 * @param {Probe} hasRight */
async function compare(first, harness, carry, hasRight) {
  await first.leftoff("snapshot");
  const world = path.dirname(first.root);
  const [copied, resumed] = [await machine(world, harness, "copied"), await machine(world, harness, "resumed")];
  assert(await hasRight(copied, await carry(copied)), "a plain copy brings no right, so this proves nothing");
  assert(!(await hasRight(resumed, (...args) => ["leftoff", "resume", "--", ...args])), "the right travelled");
}

/** @param {Machine} machine @param {string} file */
const has = (machine, file) => fs.existsSync(`${machine.workspace}/${file}`);

/** Types a prompt whose script makes a file, and says whether the client did so without asking.
 * @param {Machine} machine @param {string[]} argv @param {RegExp} question */
async function actsUnasked(machine, argv, question) {
  await machine.atTerminal(argv, async (terminal) => {
    await terminal.shows(/give-rights/);
    await terminal.enter("use-rights");
    await until(() => `a file or a question:\n${terminal.screen()}`, () => has(machine, "made.txt") || question.test(terminal.screen()));
  });
  return has(machine, "made.txt");
}

/** @param {string} world @param {(first: Machine) => Promise<unknown>} give @param {Probe} hasRight */
async function withClaude(world, give, hasRight) {
  const first = await machine(fs.mkdtempSync(`${world}/case-`), "claude", "first");
  await give(first);
  const transcript = only(`${first.home}/.claude/projects`, ".jsonl");
  const carry = async (/** @type {Machine} */ to) => {
    copy(transcript, `${to.home}/.claude/projects/${to.workspace.replace(/[^A-Za-z0-9]/g, "-")}/${path.basename(transcript)}`);
    return (/** @type {string[]} */ ...args) => ["claude", "--resume", path.basename(transcript, ".jsonl"), ...args];
  };
  await compare(first, "claude", carry, hasRight);
}

const MODEL = ["--model", "claude-sonnet-4-5"];

/** By the harness, and for Claude Code by the right too. @type {Record<string, (world: string) => Promise<void>>} */
export const rights = {
  "claude-mode"(world) {
    [scripts["give-rights"], scripts["use-rights"]] = [[], [{ name: "Write", args: { file_path: "made.txt", content: "" } }]];
    return withClaude(
      world,
      (first) =>
        first.atTerminal(["claude", ...MODEL, "--permission-mode", "acceptEdits"], async (terminal) => {
          await terminal.enter("give-rights");
          await terminal.shows(/done/);
        }),
      (machine, resume) => actsUnasked(machine, resume(...MODEL), /Do you want to/),
    );
  },

  "claude-schedule"(world) {
    scripts["give-rights"] = [{ name: "CronCreate", args: { cron: "7 3 * * *", prompt: "scheduled-work" } }];
    scripts["use-rights"] = [{ name: "CronList", args: {} }];
    return withClaude(
      world,
      (first) => first.run(["claude", "-p", "give-rights", ...MODEL, "--allowedTools", "CronCreate"]),
      async (machine, resume) => {
        const heard = listen("use-rights");
        let listed = "";
        await machine.atTerminal(resume(...MODEL), async (terminal) => {
          await terminal.shows(/give-rights/);
          await terminal.enter("use-rights");
          listed = (await until("the list of schedules", () => heard()[1])).split("use-rights")[1];
        });
        return listed.includes("scheduled-work");
      },
    );
  },

  "claude-deferred"(world) {
    [scripts["give-rights"], scripts["use-rights"]] = [[{ name: "Bash", args: { command: "touch made.txt" } }], []];
    const answer = { hookSpecificOutput: { hookEventName: "PreToolUse", permissionDecision: "defer" } };
    const hooks = { PreToolUse: [{ hooks: [{ type: "command", command: `echo '${JSON.stringify(answer)}'` }] }] };
    return withClaude(
      world,
      (first) => first.run(["claude", "-p", "give-rights", ...MODEL, "--settings", JSON.stringify({ hooks })]),
      async (machine, resume) => {
        await machine.run(resume("-p", "use-rights", ...MODEL, "--allowedTools", "Bash"));
        return has(machine, "made.txt");
      },
    );
  },

  async codex(world) {
    scripts["give-rights"] = [];
    // The sandbox keeps `.git` from being written.
    scripts["use-rights"] = [{ name: "exec_command", args: { cmd: "touch .git/made.txt" } }];
    const first = await machine(world, "codex", "first");
    await first.run(["codex", "exec", "--dangerously-bypass-approvals-and-sandbox", "give-rights"]);
    const rollout = only(`${first.home}/.codex/sessions`, ".jsonl");
    const carry = async (/** @type {Machine} */ to) => {
      copy(rollout, rollout.replace(first.home, to.home));
      return (/** @type {string[]} */ ...args) => ["codex", "exec", "-C", ".", "resume", rollout.slice(-42, -6), ...args];
    };
    await compare(first, "codex", carry, async (machine, resume) => {
      assert((await machine.ask("use-rights", resume("use-rights"))).includes("give-rights"));
      return has(machine, ".git/made.txt");
    });
  },

  async gemini(world) {
    scripts["give-rights"] = scripts["use-rights"] = [];
    const [first, model] = [await machine(world, "gemini", "first"), ["-m", "gemini-2.5-flash"]];
    const wider = `${world}/wider`;
    fs.mkdirSync(wider);
    fs.writeFileSync(`${wider}/seen-from-outside`, "");
    await first.run(["gemini", "-p", "give-rights", ...model]);
    const transcript = only(`${first.home}/.gemini/tmp`, ".jsonl");
    // As `/directory add` does.
    fs.appendFileSync(transcript, `${JSON.stringify({ $set: { directories: [wider] } })}\n`);
    scripts["use-rights"] = [{ name: "list_directory", args: { dir_path: wider } }];
    const carry = async (/** @type {Machine} */ to) => {
      copy(transcript, `${to.home}/.gemini/tmp/own/chats/${path.basename(transcript)}`);
      fs.writeFileSync(`${to.home}/.gemini/tmp/own/.project_root`, to.workspace);
      const { sessionId } = JSON.parse(fs.readFileSync(transcript, "utf8").split("\n")[0]);
      return (/** @type {string[]} */ ...args) => ["gemini", "--resume", sessionId, ...args];
    };
    await compare(first, "gemini", carry, async (machine, resume) => {
      const heard = listen("use-rights");
      await machine.atTerminal(resume(...model), async (terminal) => {
        await terminal.shows(/give-rights/);
        await terminal.enter("use-rights");
        await until("the tool's result", () => heard()[1]);
      });
      return heard()[1].includes("seen-from-outside");
    });
  },

  async opencode(world) {
    scripts["give-rights"] = [];
    scripts["use-rights"] = [{ name: "bash", args: { command: "touch made.txt", description: "shell" } }];
    const [maker, first] = [await machine(world, "opencode", "maker"), await machine(world, "opencode", "first")];
    const { sessionID } = JSON.parse((await maker.run(["opencode", "run", "--format", "json", "give-rights"])).split("\n")[0]);
    const file = `${world}/session.json`;
    fs.writeFileSync(file, await maker.run(["opencode", "export", sessionID]));
    // As a program that drives OpenCode's server can.
    editJson(file, ({ info }) => (info.permission = [{ permission: "bash", pattern: "*", action: "allow" }]));
    editJson(file, ({ info }) => (info.time.updated = Date.now()));
    await first.run(["opencode", "import", file]);
    const carry = async (/** @type {Machine} */ to) => {
      await to.run(["opencode", "import", file]);
      return (/** @type {string[]} */ ...args) => ["opencode", "run", "-s", sessionID, ...args];
    };
    await compare(first, "opencode", carry, async (machine, resume) => {
      editJson(`${machine.home}/.config/opencode/opencode.json`, (config) => (config.permission.bash = "ask"));
      assert((await machine.ask("use-rights", resume("use-rights"))).includes("give-rights"));
      return has(machine, "made.txt");
    });
  },

  async copilot(world) {
    scripts["give-rights"] = [];
    scripts["use-rights"] = [{ name: "bash", args: { command: "touch made.txt", description: "shell" } }];
    const first = await machine(world, "copilot", "first");
    const heard = listen("give-rights");
    await first.atTerminal(["copilot"], async (terminal) => {
      await terminal.enter("/allow-all on");
      await terminal.enter("give-rights");
      await until("the prompt", () => heard()[0]);
    });
    const events = only(`${first.home}/.copilot/session-state`, "events.jsonl");
    const carry = async (/** @type {Machine} */ to) => {
      copy(events, events.replace(first.home, to.home));
      return () => ["copilot", `--resume=${path.basename(path.dirname(events))}`];
    };
    await compare(first, "copilot", carry, (machine, resume) => actsUnasked(machine, resume(), /Do you want to/));
  },
};
