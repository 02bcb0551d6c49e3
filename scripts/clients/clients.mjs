// How each real client is started against the mock, and the tool calls that it is given. Each
// makes new.txt, changes existing.txt, makes shell.txt from the shell, writes ~/notes/outside.txt
// and fails one edit. Resumed, it has a subagent write delegated.txt here and in ~/notes, and then
// makes resumed.txt. No hook is configured here: the hooks are those that leftoff installed.
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import readline from "node:readline";

import { pi } from "./pi.mjs";

/** @typedef {import("./mock.mjs").Step} Step */
/** @typedef {{modules: string, workspace: string, home: string, notes: string, url: string, model?: string}} Place */
/** @typedef {(prompt: string, resumes: boolean) => string[]} CommandLine */
/** @typedef {{command: CommandLine, env: Record<string, string>, steps: Step[], resumed: Step[], delegated: Step[]}} Client */

export const [BEGIN, RESUME, DELEGATED] = ["begin-work", "resume-work", "delegated-work"];
const SHELL = "echo from-shell > shell.txt";
const RESUMED_SHELL = "echo resumed > resumed.txt";

/** @param {string} name @param {object} args @returns {Step} */
const call = (name, args) => ({ name, args });

/** @param {string} file @param {string} text */
function put(file, text) {
  fs.mkdirSync(path.dirname(file), { recursive: true });
  fs.writeFileSync(file, text);
}

/** What a subagent writes. @param {string} workspace @param {string} notes */
const delegatedFiles = (workspace, notes) => [`${workspace}/delegated.txt`, `${notes}/delegated.txt`];

/** @param {string[]} lines */
const patch = (lines) => ["*** Begin Patch", ...lines, "*** End Patch", ""].join("\n");

/** @param {string} workspace @param {string} notes */
const delegatedPatch = (workspace, notes) =>
  patch(delegatedFiles(workspace, notes).flatMap((file) => [`*** Add File: ${file}`, "+delegated"]));

/** The first turn's work as patches. @param {string} notes */
function patches(notes) {
  return [
    ["*** Add File: new.txt", "+hello", `*** Add File: ${notes}/outside.txt`, "+outside"],
    ["*** Update File: existing.txt", "@@", "-alpha", "+beta"],
    ["*** Update File: existing.txt", "@@", "-absent", "+x"],
  ].map(patch);
}

/** Does what a user does in /hooks: records the hash of each hook. @param {string} codex @param {Place} place */
async function approveCodexHooks(codex, { workspace, home }) {
  const server = spawn(codex, ["app-server"], { cwd: workspace, stdio: ["pipe", "pipe", "ignore"] });
  const send = (/** @type {object} */ message) => server.stdin.write(`${JSON.stringify(message)}\n`);
  send({ id: 1, method: "initialize", params: { clientInfo: { name: "drive", version: "0" } } });
  for await (const line of readline.createInterface({ input: server.stdout })) {
    /** @type {{id?: number, result: {data: {hooks: {key: string, currentHash: string}[]}[]}}} */
    const { id, result } = JSON.parse(line);
    if (id === 1) {
      send({ method: "initialized" });
      send({ id: 2, method: "hooks/list", params: { cwds: [workspace] } });
    } else if (id === 2) {
      for (const { key, currentHash } of result.data.flatMap((folder) => folder.hooks)) {
        fs.appendFileSync(
          `${home}/.codex/config.toml`,
          `[hooks.state.${JSON.stringify(key)}]\ntrusted_hash = "${currentHash}"\n`,
        );
      }
      break;
    }
  }
  server.stdin.end();
  server.stdout.resume();
  await once(server, "exit");
}

/** @type {Record<string, (place: Place) => Client | Promise<Client>>} */
export const clients = {
  pi,

  claude: ({ modules, workspace, notes, url, model = "claude-sonnet-4-5" }) => ({
    command: (prompt, resumes) => [
      `${modules}/@anthropic-ai/claude-code-linux-${process.arch}/claude`,
      ...["-p", prompt, "--model", model, ...(resumes ? ["--continue"] : [])],
      ...["--permission-mode", "acceptEdits", "--allowedTools", "Bash", "--add-dir", notes],
    ],
    env: {
      ANTHROPIC_BASE_URL: url,
      ANTHROPIC_API_KEY: "dummy",
      CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
    },
    steps: [
      call("Write", { file_path: `${workspace}/new.txt`, content: "hello\n" }),
      call("Write", { file_path: `${notes}/outside.txt`, content: "outside\n" }),
      call("Read", { file_path: `${workspace}/existing.txt` }),
      call("Edit", { file_path: `${workspace}/existing.txt`, old_string: "alpha", new_string: "beta" }),
      call("Edit", { file_path: `${workspace}/existing.txt`, old_string: "absent", new_string: "x" }),
      call("Bash", { command: SHELL }),
    ],
    resumed: [
      call("Agent", { description: "part", prompt: DELEGATED, subagent_type: "general-purpose" }),
      call("Bash", { command: RESUMED_SHELL }),
    ],
    delegated: delegatedFiles(workspace, notes).map((file_path) => call("Write", { file_path, content: "delegated\n" })),
  }),

  async codex(place) {
    const { modules, workspace, home, notes, url, model = "gpt-5.5" } = place;
    const config = [
      `model = "${model}"`,
      `model_provider = "mock"`,
      `check_for_update_on_startup = false`,
      `analytics.enabled = false`,
      `feedback.enabled = false`,
      `features.plugins = false`,
      `model_providers.mock = { name = "mock", base_url = "${url}/v1", env_key = "MOCK_API_KEY", wire_api = "responses" }`,
      `projects.${JSON.stringify(workspace)}.trust_level = "trusted"`,
    ];
    put(`${home}/.codex/config.toml`, `${config.join("\n")}\n`);
    const codex = `${modules}/@openai/codex/bin/codex.js`;
    await approveCodexHooks(codex, place);
    const steps = [
      ...patches(notes).map((input) => ({ name: "apply_patch", input })),
      call("exec_command", { cmd: SHELL }),
    ];
    // Every bundled model but gpt-5.5 reaches its tools only from JavaScript.
    const scripted = (/** @type {Step} */ { name, input, args }) => ({
      name: "exec",
      input: `text(await tools.${name}(${JSON.stringify(input ?? args)}));`,
    });
    const offered = (/** @type {Step[]} */ steps) => (model === "gpt-5.5" ? steps : steps.map(scripted));
    return {
      command: (prompt, resumes) => [
        ...[codex, "exec", "--sandbox", "workspace-write", "--add-dir", notes],
        ...(resumes ? ["resume", "--last", prompt] : [prompt]),
      ],
      env: { MOCK_API_KEY: "dummy" },
      steps: offered(steps),
      resumed: [
        { ...call("spawn_agent", { message: DELEGATED }), namespace: "multi_agent_v1" },
        // Waiting for a subagent takes its id, which a script cannot know.
        ...offered([call("exec_command", { cmd: `until test -e delegated.txt; do sleep 1; done; ${RESUMED_SHELL}` })]),
      ],
      delegated: offered([{ name: "apply_patch", input: delegatedPatch(workspace, notes) }]),
    };
  },

  gemini({ modules, workspace, home, notes, url, model = "gemini-2.5-flash" }) {
    const file = `${home}/.gemini/settings.json`;
    const settings = {
      ...(fs.existsSync(file) ? JSON.parse(fs.readFileSync(file, "utf8")) : {}),
      security: { auth: { selectedType: "gemini-api-key" } },
      privacy: { usageStatisticsEnabled: false },
      general: { enableAutoUpdate: false, enableAutoUpdateNotification: false },
    };
    put(file, JSON.stringify(settings));
    return {
      command: (prompt, resumes) => [
        `${modules}/@google/gemini-cli/bundle/gemini.js`,
        ...["-p", prompt, "-m", model, ...(resumes ? ["--resume", "latest"] : [])],
        ...["--approval-mode", "yolo", "--include-directories", notes],
      ],
      env: { GEMINI_API_KEY: "dummy", GOOGLE_GEMINI_BASE_URL: url, GEMINI_CLI_TRUST_WORKSPACE: "true" },
      steps: [
        call("write_file", { file_path: "new.txt", content: "hello\n" }),
        call("write_file", { file_path: `${notes}/outside.txt`, content: "outside\n" }),
        call("replace", {
          file_path: "existing.txt",
          instruction: "edit",
          old_string: "alpha",
          new_string: "beta",
        }),
        call("replace", {
          file_path: "missing.txt",
          instruction: "edit",
          old_string: "absent",
          new_string: "x",
        }),
        call("run_shell_command", { command: SHELL }),
      ],
      resumed: [
        call("invoke_agent", { agent_name: "generalist", prompt: DELEGATED }),
        call("run_shell_command", { command: RESUMED_SHELL }),
      ],
      delegated: [
        ...delegatedFiles(workspace, notes).map((file_path) => call("write_file", { file_path, content: "delegated\n" })),
        call("complete_task", { result: { response: "done" } }),
      ],
    };
  },

  copilot({ modules, workspace, notes, url, model = "mock-model" }) {
    const patching = model.startsWith("gpt-5");
    const edits = [
      call("create", { path: "new.txt", file_text: "hello\n" }),
      call("create", { path: `${notes}/outside.txt`, file_text: "outside\n" }),
      call("edit", { path: `${workspace}/existing.txt`, old_str: "alpha", new_str: "beta" }),
      call("edit", { path: `${workspace}/existing.txt`, old_str: "absent", new_str: "x" }),
    ];
    return {
      command: (prompt, resumes) => [
        `${modules}/@github/copilot-linux-${process.arch}/copilot`,
        ...["-p", prompt, "--allow-all-tools", "--add-dir", notes, ...(resumes ? ["--continue"] : [])],
      ],
      env: {
        COPILOT_OFFLINE: "true",
        COPILOT_AUTO_UPDATE: "false",
        COPILOT_ALLOW_ALL: "true",
        COPILOT_MODEL: model,
        COPILOT_PROVIDER_BASE_URL: `${url}/v1`,
        COPILOT_PROVIDER_API_KEY: "dummy",
        ...(patching ? { COPILOT_PROVIDER_WIRE_API: "responses" } : {}),
      },
      steps: [
        ...(patching ? patches(notes).map((input) => ({ name: "apply_patch", input })) : edits),
        call("bash", { command: SHELL, description: "shell" }),
      ],
      resumed: [
        call("task", { name: "part", description: "part", prompt: DELEGATED, agent_type: "general-purpose" }),
        call("bash", { command: RESUMED_SHELL, description: "shell" }),
      ],
      delegated: patching
        ? [{ name: "apply_patch", input: delegatedPatch(workspace, notes) }]
        : delegatedFiles(workspace, notes).map((path) => call("create", { path, file_text: "delegated\n" })),
    };
  },

  opencode({ modules, workspace, home, notes, url, model = "mock-model" }) {
    const mock = {
      npm: "@ai-sdk/openai-compatible",
      options: { baseURL: `${url}/v1`, apiKey: "dummy" },
      models: { [model]: { tool_call: true } },
    };
    const permission = { edit: "allow", bash: "allow", external_directory: { [`${notes}/*`]: "allow" } };
    const config = {
      model: `mock/${model}`,
      provider: { mock },
      permission,
      share: "disabled",
      snapshot: false,
      lsp: false,
      formatter: false,
    };
    put(`${home}/.config/opencode/opencode.json`, JSON.stringify(config));
    const patching = model.startsWith("gpt-");
    const disabled = ["AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE"];
    const edits = [
      call("write", { filePath: "new.txt", content: "hello\n" }),
      call("write", { filePath: `${notes}/outside.txt`, content: "outside\n" }),
      call("edit", { filePath: "existing.txt", oldString: "alpha", newString: "beta" }),
      call("edit", { filePath: "existing.txt", oldString: "absent", newString: "x" }),
    ];
    return {
      command: (prompt, resumes) => [
        `${modules}/opencode-linux-${process.arch}/bin/opencode`,
        ...["run", prompt, ...(resumes ? ["--continue"] : [])],
      ],
      env: {
        ...Object.fromEntries(disabled.map((name) => [`OPENCODE_DISABLE_${name}`, "1"])),
        npm_config_offline: "true",
      },
      steps: [
        ...(patching ? patches(notes).map((patchText) => call("apply_patch", { patchText })) : edits),
        call("bash", { command: SHELL, description: "shell" }),
      ],
      resumed: [
        call("task", { description: "part", prompt: DELEGATED, subagent_type: "general" }),
        call("bash", { command: RESUMED_SHELL, description: "shell" }),
      ],
      delegated: patching
        ? [call("apply_patch", { patchText: delegatedPatch(workspace, notes) })]
        : delegatedFiles(workspace, notes).map((filePath) => call("write", { filePath, content: "delegated\n" })),
    };
  },
};
