// Scratch machines that share a store and a scripted model, each with real clients on its path.
import { execFile, execFileSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { setTimeout } from "node:timers/promises";

import { clients } from "./clients.mjs";
import { serve } from "./mock.mjs";

const PORT = 18080;
const PATIENCE_MS = 120_000;

/** The steps for each prompt. @type {import("./mock.mjs").Scripts} */
export const scripts = {};
/** What the model has been sent, as JSON. @type {string[]} */
const requests = [];

export async function startModel() {
  if (Object.keys(os.networkInterfaces()).some((name) => name !== "lo")) {
    throw new Error("a client could reach the network: start this through conversations.sh");
  }
  await serve(PORT, scripts, (body) => void (Array.isArray(body.tools) && body.tools.length && requests.push(JSON.stringify(body))));
}

/** @template T @param {string | (() => string)} what @param {() => T} look @returns {Promise<NonNullable<T>>} */
export async function until(what, look) {
  for (const end = Date.now() + PATIENCE_MS; Date.now() < end; await setTimeout(200)) {
    const found = look();
    if (found) return found;
  }
  throw new Error(`waited in vain for ${typeof what === "string" ? what : what()}`);
}

/** The requests that hold a prompt, of those that come from now on. @param {string} prompt */
export function listen(prompt) {
  const start = requests.length;
  return () => requests.slice(start).filter((request) => request.includes(prompt));
}

/** @param {string} file @param {(settings: any) => void} change */
export function editJson(file, change) {
  const text = fs.existsSync(file) ? fs.readFileSync(file, "utf8").replace(/^\/\/.*$/gm, "") : "{}";
  const settings = JSON.parse(text);
  change(settings);
  fs.mkdirSync(path.dirname(file), { recursive: true });
  fs.writeFileSync(file, JSON.stringify(settings));
}

/** What a user has answered at the first start. @type {Record<string, (machine: Machine) => void>} */
const welcomed = {
  claude: ({ home, workspace }) =>
    editJson(`${home}/.claude.json`, (settings) => {
      settings.hasCompletedOnboarding = true;
      settings.customApiKeyResponses = { approved: ["dummy"] };
      settings.projects = { [workspace]: { hasTrustDialogAccepted: true } };
    }),
  copilot: ({ home, workspace }) =>
    editJson(`${home}/.copilot/config.json`, (settings) => (settings.trustedFolders = [workspace])),
};

export class Machine {
  /** A clone of the world's repository, with a home and a path of its own.
   * @param {string} world @param {string} name */
  constructor(world, name) {
    const origin = `${world}/origin`;
    const git = (/** @type {string[]} */ ...words) => execFileSync("git", words);
    if (!fs.existsSync(origin)) {
      git("init", "-q", origin);
      fs.writeFileSync(`${origin}/existing.txt`, "alpha\n");
      git("-C", origin, "add", ".");
      git("-C", origin, "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "Start");
    }
    this.root = `${world}/${name}`;
    this.home = `${this.root}/home`;
    this.workspace = `${this.root}/clone-${name}`;
    for (const folder of ["bin", "home/notes"]) fs.mkdirSync(`${this.root}/${folder}`, { recursive: true });
    git("clone", "-q", origin, this.workspace);
    fs.symlinkSync(String(process.env.LEFTOFF), `${this.root}/bin/leftoff`);
    /** @type {Record<string, string>} */
    this.env = {
      PATH: `${this.root}/bin:${process.env.PATH}`,
      HOME: this.home,
      PWD: this.workspace,
      SHELL: "/bin/bash",
      LANG: "C.UTF-8",
      LEFTOFF_TASK: path.basename(world),
      LEFTOFF_STORE: `${world}/store`,
      OZ_SNAPSHOT_DECLARATIONS_FILE: `${this.root}/declarations`,
    };
  }

  /** Sets a client up. @param {string} harness @param {{hooked?: boolean}} [how] */
  async install(harness, { hooked } = {}) {
    const { workspace, home } = this;
    if (hooked) await this.run(["leftoff", "install", harness, "--user"]);
    process.env.HOME = home;
    const modules = `${process.env.CLIENTS}/node_modules`;
    fs.mkdirSync(`${home}/.${harness}`, { recursive: true });
    const client = await clients[harness]({ modules, workspace, home, notes: `${home}/notes`, url: `http://127.0.0.1:${PORT}` });
    fs.symlinkSync(client.command("", false)[0], `${this.root}/bin/${harness}`);
    Object.assign(this.env, client.env);
    welcomed[harness]?.(this);
    return client;
  }

  /** Gives what a command that must succeed has printed. @param {string[]} argv @param {number[]} [codes]
   * @returns {Promise<string>} */
  run([program, ...args], codes = [0]) {
    return new Promise((resolve, reject) => {
      const options = { cwd: this.workspace, env: this.env, timeout: PATIENCE_MS, maxBuffer: 1 << 28 };
      const child = execFile(program, args, options, (error, stdout, stderr) => {
        fs.appendFileSync(`${this.root}/log`, `$ ${program} ${args.join(" ")}\n${stdout}${stderr}`);
        if (codes.includes(child.exitCode ?? -1)) resolve(stdout);
        else reject(error ?? new Error(`${program} did not fail`));
      });
      child.stdin?.end();
    });
  }

  /** @param {string[]} args @returns {Promise<any>} */
  async leftoff(...args) {
    return JSON.parse(await this.run(["leftoff", "--json", ...args]));
  }

  /** The first request that the model gets for a prompt. @param {string} prompt @param {string[]} argv */
  async ask(prompt, argv) {
    const heard = listen(prompt);
    await this.run(argv);
    return heard()[0] ?? "";
  }

  /** Runs a command at a terminal for as long as `use` takes.
   * @param {string[]} argv @param {(terminal: Terminal) => Promise<void>} use */
  async atTerminal(argv, use) {
    const terminal = new Terminal(this);
    terminal.tmux("new-session", "-d", "-x", "160", "-y", "200", "--", "env", ...argv, ";", "set", "remain-on-exit", "on");
    try {
      await use(terminal);
      await terminal.quit();
    } finally {
      fs.appendFileSync(`${this.root}/log`, `$ ${argv.join(" ")}\n${terminal.screen()}\n`);
      terminal.tmux("kill-server");
    }
  }
}

class Terminal {
  /** @param {Machine} machine */
  constructor(machine) {
    this.machine = machine;
    this.socket = `${fs.mkdtempSync(`${machine.root}/tmux`)}/socket`;
  }

  /** @param {string[]} words */
  tmux(...words) {
    const { workspace: cwd, env } = this.machine;
    return execFileSync("tmux", ["-S", this.socket, ...words], { cwd, env, encoding: "utf8" });
  }

  screen() {
    return this.tmux("capture-pane", "-p", "-J").replace(/\s*\n/g, "\n");
  }

  /** @param {RegExp} pattern */
  shows(pattern) {
    return until(() => `${pattern} in:\n${this.screen()}`, () => pattern.test(this.screen()));
  }

  /** Waits until the client takes keys, and enters a line. @param {string} line */
  async enter(line) {
    const count = () => this.screen().split(line).length;
    for (let tries = 0; tries < 40; tries++) {
      await this.settle();
      const before = count();
      this.tmux("send-keys", "C-u");
      this.tmux("send-keys", "-l", line);
      await setTimeout(1500);
      if (count() > before) return void this.tmux("send-keys", "Enter");
      this.tmux("send-keys", "C-u");
    }
    throw new Error(`the client takes no keys:\n${this.screen()}`);
  }

  /** Waits until the screen has stood still for a while, or a spinner has long gone on. */
  async settle() {
    for (let [last, tries] = ["", 0]; tries < 10 && (last !== this.screen() || !last.trim()); tries++) {
      last = this.screen();
      await setTimeout(1500);
    }
  }

  async quit() {
    await this.settle();
    const hasEnded = () => this.tmux("display", "-p", "#{pane_dead}").trim() === "1";
    for (let tries = 0; tries < 12 && !hasEnded(); tries++) {
      this.tmux("send-keys", "C-c");
      await setTimeout(tries % 3 === 2 ? 4000 : 300);
    }
    await until(() => `the client's end:\n${this.screen()}`, hasEnded);
  }
}
