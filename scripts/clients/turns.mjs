// Times the turns of one session of Claude Code in the current folder, each with one shell command.
// It prints the medians in milliseconds, as the model and the user see them: from the prompt to the
// first request, from the command's call to its result, and from the last reply to the turn's end.
// scripts/bench/compare.py starts it, offline and with a fresh home.
// usage: turns.mjs NPM_PREFIX COMMAND
import { spawn } from "node:child_process";
import { once } from "node:events";
import os from "node:os";
import path from "node:path";
import readline from "node:readline";
import { setTimeout as pause } from "node:timers/promises";

import { BEGIN, clients } from "./clients.mjs";
import { serve } from "./mock.mjs";

const PORT = 18080;
const TURNS = 7;

if (Object.keys(os.networkInterfaces()).some((name) => name !== "lo")) {
  throw new Error("a client could reach the network: start this through scripts/bench/compare.py");
}
const [prefix, command] = process.argv.slice(2);
const home = os.homedir();
const client = await clients.claude({
  modules: path.resolve(prefix, "node_modules"),
  workspace: process.cwd(),
  home,
  notes: home,
  url: `http://127.0.0.1:${PORT}`,
});

/** When each turn reached each of its four moments. @type {number[][]} */
const turns = [];
const mark = () => turns.at(-1)?.push(performance.now());
await serve(PORT, { [BEGIN]: [{ name: "Bash", args: { command } }] }, (body) => {
  if (Array.isArray(body.tools) && body.tools.length) mark();
});

const [program, ...args] = client.command(BEGIN, false).filter((word) => word !== BEGIN);
const streams = ["--input-format", "stream-json", "--output-format", "stream-json", "--verbose"];
const child = spawn(program, [...args, ...streams], {
  env: { ...process.env, ...client.env },
  stdio: ["pipe", "pipe", "inherit"],
  timeout: 180_000,
});
const exited = once(child, "exit");

function prompt() {
  turns.push([performance.now()]);
  child.stdin.write(`${JSON.stringify({ type: "user", message: { role: "user", content: BEGIN } })}\n`);
}
prompt();
for await (const line of readline.createInterface({ input: child.stdout })) {
  if (JSON.parse(line).type !== "result") continue;
  mark();
  await pause(1000);
  if (turns.length > TURNS) child.stdin.end();
  else prompt();
}
await exited;
if (turns.length <= TURNS || turns.some((moments) => moments.length !== 4)) {
  throw new Error(`the turns did not go as scripted: ${JSON.stringify(turns)}`);
}

/** The first turn only warms up. @param {number} part */
const median = (part) =>
  turns.slice(1).map((moments) => moments[part + 1] - moments[part]).sort((a, b) => a - b)[TURNS >> 1];
console.log(JSON.stringify({ prompt: median(0), tool: median(1), stop: median(2) }));
process.exit(0);
