// Pi, as clients.mjs has the others. It has no subagents, so the resumed session does their part.
import fs from "node:fs";

/** @param {import("./clients.mjs").Place} place @returns {import("./clients.mjs").Client} */
export function pi({ modules, workspace, home, notes, url, model = "mock-model" }) {
  const mock = { baseUrl: `${url}/v1`, api: "openai-completions", apiKey: "dummy", models: [{ id: model }] };
  fs.mkdirSync(`${home}/.pi/agent`, { recursive: true });
  fs.writeFileSync(`${home}/.pi/agent/models.json`, JSON.stringify({ providers: { mock } }));
  /** @type {(path: string, content: string) => import("./mock.mjs").Step} */
  const write = (path, content) => ({ name: "write", args: { path, content } });
  /** @param {string} oldText */
  const edit = (oldText) => ({ name: "edit", args: { path: "existing.txt", edits: [{ oldText, newText: "beta" }] } });
  /** @param {string} command */
  const bash = (command) => ({ name: "bash", args: { command } });
  return {
    command: (prompt, resumes) => [
      `${modules}/.bin/pi`,
      ...["--model", `mock/${model}`, "--approve", ...(resumes ? ["--continue"] : []), "-p", prompt],
    ],
    // Pi needs Node 22, which run.sh installs beside it.
    env: { PI_OFFLINE: "1", PI_TELEMETRY: "0", PATH: `${modules}/../node/bin:${process.env.PATH}` },
    steps: [
      write("new.txt", "hello\n"),
      write("~/notes/outside.txt", "outside\n"),
      edit("alpha"),
      edit("absent"),
      bash("echo from-shell > shell.txt"),
    ],
    resumed: [
      write(`${workspace}/delegated.txt`, "delegated\n"),
      write(`file://${notes}/delegated.txt`, "delegated\n"),
      bash("echo resumed > resumed.txt"),
    ],
    delegated: [],
  };
}
