// Runs one real client in the current folder against the mock, and then resumes its session.
// run.sh starts it, offline and with a fresh home.
// usage: drive.mjs NPM_PREFIX HARNESS[:MODEL] [WRAPPER...]
// The word PROMPT in the wrapper stands for the prompt.
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";

import { BEGIN, DELEGATED, RESUME, clients } from "./clients.mjs";
import { serve } from "./mock.mjs";

const PORT = 18080;
const TIMEOUT_MS = 180_000;

if (Object.keys(os.networkInterfaces()).some((name) => name !== "lo")) {
  throw new Error("a client could reach the network: start this through run.sh");
}
const [prefix, choice, ...wrapper] = process.argv.slice(2);
const [harness, model] = choice.split(":");
const home = os.homedir();
const notes = path.join(home, "notes");
fs.mkdirSync(notes, { recursive: true });

const modules = path.resolve(prefix, "node_modules");
const client = await clients[harness]({
  modules,
  workspace: process.cwd(),
  home,
  notes,
  url: `http://127.0.0.1:${PORT}`,
  model,
});
await serve(PORT, { [BEGIN]: client.steps, [RESUME]: client.resumed, [DELEGATED]: client.delegated });

for (const prompt of [BEGIN, RESUME]) {
  const titled = wrapper.map((word) => (word === "PROMPT" ? prompt : word));
  const [program, ...args] = [...titled, ...client.command(prompt, prompt === RESUME)];
  const child = spawn(program, args, {
    env: { ...process.env, ...client.env },
    stdio: ["ignore", "inherit", "inherit"],
    timeout: TIMEOUT_MS,
    killSignal: "SIGKILL",
  });
  const [code] = await once(child, "exit");
  if (code !== 0) process.exit(code ?? 1);
}
process.exit(0);
