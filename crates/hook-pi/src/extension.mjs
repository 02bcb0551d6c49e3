// Written by `leftoff install pi`, which replaces any change made here.
// It tells leftoff about sessions, turns, commands and edits. No failure here reaches Pi.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { homedir } from "node:os";
import { fileURLToPath } from "node:url";

const HOOK = { command: "", timeout: 0, tools: "" };

/** @typedef {{cwd: string, sessionManager: {getSessionId(): string}}} Context */
/** @typedef {{toolCallId: string, toolName: string, input: {command?: string, path?: string}, isError: boolean}} ToolEvent */
/** @typedef {ToolEvent & {type: string, text: string, streamingBehavior?: string, prompt: string, aborted: boolean}} Event */

/** A path as Pi's tools read it. @param {string} path */
const expanded = (path) =>
  path.startsWith("file://") ? fileURLToPath(path) : path.replace(/^~(?=\/)/, () => homedir());

/** @param {{on(type: string, handler: (event: Event, context: Context) => Promise<void>): void}} pi */
export default function leftoff(pi) {
  /** The tools that are running, by the id of their call. @type {Map<string, object>} */
  const calls = new Map();
  /** The prompt before Pi has expanded a skill or a template in it. @type {string | undefined} */
  let typed;
  let isInTurn = false;

  /** Sends the fields that `read` gives, if any, and has Pi wait for the hook.
   * @param {string} type @param {(event: Event) => object | undefined | void} read */
  const report = (type, read) =>
    pi.on(type, async (event, { cwd, sessionManager }) => {
      try {
        const fields = read(event);
        if (!fields) return;
        const payload = { hook_event_name: type, session_id: sessionManager.getSessionId(), cwd, ...fields };
        const hook = spawn("/bin/sh", ["-c", HOOK.command], { stdio: ["pipe", "ignore", "ignore"], timeout: HOOK.timeout });
        const exit = once(hook, "exit");
        hook.stdin?.on("error", () => {}).end(JSON.stringify(payload));
        await exit;
      } catch {
        // A throw would block a tool.
      }
    });

  report("session_start", () => ({}));
  report("input", ({ text, streamingBehavior }) => {
    if (!streamingBehavior) typed = text;
  });
  report("before_agent_start", (event) => {
    const prompt = typed ?? event.prompt;
    [typed, isInTurn] = [undefined, true];
    return { prompt };
  });
  // An extension can set the agent to work with no prompt.
  report("agent_start", () => {
    if (isInTurn) return;
    isInTurn = true;
    return {};
  });
  report("tool_call", ({ toolCallId, toolName, input: { command, path } }) => {
    if (!new RegExp(HOOK.tools).test(toolName)) return;
    const call = { tool_name: toolName, tool_input: { command, path: typeof path === "string" ? expanded(path) : undefined } };
    calls.set(toolCallId, call);
    return call;
  });
  // Unlike tool_result, this also comes for a call that was blocked or broken off.
  report("tool_execution_end", ({ toolCallId, isError }) => {
    const call = calls.get(toolCallId);
    calls.delete(toolCallId);
    return call && { ...call, tool_response: { isError } };
  });
  report("agent_settled", ({ aborted }) => {
    isInTurn = false;
    return { reason: aborted ? "aborted" : "completed" };
  });
  report("session_shutdown", () => ({}));
}
