// Written by `leftoff install opencode`, which replaces any change made here.
// It tells leftoff about sessions, turns, commands and edits. No failure here reaches OpenCode.
import { spawnSync } from "node:child_process";

const HOOK = { command: "", timeout: 0 };
const TOOLS = new Set(["bash", "write", "edit", "multiedit", "apply_patch", "patch"]);

/** @param {{directory: string}} context */
export const Leftoff = async ({ directory }) => {
  /** The user's session for each subagent's session. @type {Map<string, string>} */
  const owners = new Map();
  /** The user's sessions that have been announced. @type {Set<string>} */
  const open = new Set();
  /** @param {string} sessionID */
  const ownerOf = (sessionID) => owners.get(sessionID) ?? sessionID;

  /** @param {string} hook @param {string} sessionID @param {object} [fields] */
  const send = (hook, sessionID, fields) => {
    try {
      const input = JSON.stringify({ hook, directory, program: process.execPath, sessionID, ...fields });
      // A tool must wait for this, and OpenCode exits without waiting for an asynchronous event handler.
      spawnSync("/bin/sh", ["-c", HOOK.command], {
        cwd: directory,
        input,
        stdio: ["pipe", "ignore", "ignore"],
        timeout: HOOK.timeout,
      });
    } catch {
      // A throw would stop a tool, or turn a finished edit into an error for the model.
    }
  };

  return {
    /** @param {{sessionID: string}} input @param {{parts?: {type: string}[]}} [output] */
    "chat.message": async ({ sessionID }, output) => {
      if (owners.has(sessionID)) return;
      // A resumed session is never created, so a session begins with its first message.
      if (!open.has(sessionID)) send("event", sessionID, { event: { type: "session.created" } });
      open.add(sessionID);
      const parts = output?.parts?.filter((part) => part.type === "text");
      send("chat.message", sessionID, { output: { parts } });
    },
    /** @param {{tool: string, sessionID: string}} input @param {{args?: object}} [output] */
    "tool.execute.before": async (input, output) => {
      if (!TOOLS.has(input.tool)) return;
      send("tool.execute.before", ownerOf(input.sessionID), { input, output: { args: output?.args } });
    },
    /** @param {{tool: string, sessionID: string}} input @param {{metadata?: object}} [output] */
    "tool.execute.after": async (input, output) => {
      if (!TOOLS.has(input.tool)) return;
      send("tool.execute.after", ownerOf(input.sessionID), { input, output: { metadata: output?.metadata } });
    },
    /** @param {{event: {type: string, properties?: {sessionID?: string, info?: {id: string, parentID?: string}}}}} input */
    event: async ({ event }) => {
      const { sessionID, info } = event.properties ?? {};
      if (event.type.startsWith("session.") && info?.parentID) {
        owners.set(info.id, ownerOf(info.parentID));
      } else if (event.type === "session.idle" && sessionID && open.has(sessionID)) {
        send("event", sessionID, { event });
      }
    },
    dispose: async () => {
      for (const sessionID of open) send("dispose", sessionID);
      open.clear();
    },
  };
};
