// Runs one real client in the current folder against the mock. run.sh starts it, offline and
// with a fresh home.
// usage: drive.mjs NPM_PREFIX HARNESS[:MODEL] [WRAPPER...]
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";

import { clients } from "./clients.mjs";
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
await serve(PORT, client.steps);

const [program, ...args] = [...wrapper, ...client.command];
const env = { ...process.env, ...client.env };
const child = spawn(program, args, {
  env,
  stdio: ["ignore", "inherit", "inherit"],
  timeout: TIMEOUT_MS,
  killSignal: "SIGKILL",
});
const [code] = await once(child, "exit");
process.exit(code ?? 1);
