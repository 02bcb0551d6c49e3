// Proves with real clients that conversations travel, by what the scripted model is sent.
// conversations.sh starts it, offline.
// usage: conversations.mjs FOLDER [CASE[:HARNESS]...]
import assert from "node:assert/strict";
import fs from "node:fs";

import { BEGIN, DELEGATED, RESUME } from "./clients.mjs";
import { Machine, listen, scripts, startModel, until } from "./machines.mjs";
import { rights } from "./rights.mjs";

const HARNESSES = ["claude", "codex", "gemini", "opencode", "copilot"];
const SECRET = "Sup3r-s3cret-passw0rd";

/** @typedef {import("./clients.mjs").Client} Client */
/** @typedef {(world: string, harness: string) => Promise<void>} Case */

/** @param {string} request @param {string[]} wanted @param {string[]} [unwanted] */
function holds(request, wanted, unwanted = []) {
  const wrong = [...wanted.filter((it) => !request.includes(it)), ...unwanted.filter((it) => request.includes(it))];
  assert.deepEqual(wrong, [], `the model was sent ${request.length} bytes, and these are wrong`);
}

/** Resumes with no terminal, and gives the model's first request.
 * @param {Machine} machine @param {Client} client @param {string} prompt @param {string[]} options */
const resume = (machine, client, prompt, ...options) =>
  machine.ask(prompt, ["leftoff", "resume", "--outside", ...options, "--", ...client.command(prompt, false).slice(1)]);

/** A hooked machine, on which the client has edited files and printed a secret.
 * @param {string} world @param {string} harness */
async function begun(world, harness) {
  const first = new Machine(world, "first");
  const client = await first.install(harness, { hooked: true });
  fs.writeFileSync(`${first.workspace}/.env`, `DB_PASSWORD=${SECRET}\n`);
  fs.writeFileSync(`${first.workspace}/.git/info/exclude`, ".env\n");
  const shell = JSON.stringify(client.steps.at(-1)).replace(/echo from-shell > shell.txt/, "cut -d= -f2 .env; expr 6000 + 543");
  scripts[BEGIN] = [...client.steps, JSON.parse(shell)];
  const heard = listen(BEGIN);
  await first.run(client.command(BEGIN, false));
  holds(heard().at(-1) ?? "", [SECRET, "6543"]);
  await first.leftoff("snapshot");
  return { first, client };
}

/** @type {Record<string, Case>} */
const cases = {
  /** There and back, with a subagent, to a machine that has no hooks. Then both sides go on. */
  async travel(world, harness) {
    const { first, client } = await begun(world, harness);
    const second = new Machine(world, "second");
    const there = await second.install(harness);
    await second.run(["leftoff", "download", "--to", second.root]);
    await second.run(["grep", "-r", SECRET, `${second.root}/handoff`], [1]);
    [scripts[RESUME], scripts[DELEGATED]] = [there.resumed, there.delegated];
    holds(await resume(second, there, RESUME), [BEGIN, "6543", "[masked]", second.workspace], [SECRET]);
    assert.equal(fs.readFileSync(`${second.workspace}/delegated.txt`, "utf8"), "delegated\n");

    const { session } = await second.leftoff("resume", "--outside", "--print");
    scripts["back-again"] = scripts["only-"] = [];
    holds(await resume(first, client, "back-again"), [BEGIN, "6543", RESUME, DELEGATED, "resumed.txt"]);
    assert.equal((await first.leftoff("resume", "--outside", "--print")).session, session);
    const [, run] = await first.leftoff("log");
    const { entries } = (await first.leftoff("show", run.id, "--conversation")).conversation;
    holds(JSON.stringify(entries), [RESUME, "resumed.txt"], [BEGIN, "back-again"]);

    holds(await resume(second, there, "only-second"), [BEGIN, RESUME, "back-again"]);
    await first.run(client.command("only-first", true));
    await first.leftoff("snapshot");
    const { session: other } = await second.leftoff("resume", "--outside", "--print");
    assert.notEqual(other, session);
    holds(await resume(second, there, "only-then"), [BEGIN, "only-first"], ["only-second"]);
    holds(await resume(second, there, "only-now", "--session", session), [BEGIN, "only-second"], ["only-first"]);
  },

  /** Each other client goes on from this one. */
  async change(world, harness) {
    await begun(world, harness);
    scripts["go-on"] = [];
    for (const other of HARNESSES.filter((it) => it !== harness)) {
      const machine = new Machine(world, other);
      const client = await machine.install(other);
      const { session } = await machine.leftoff("resume", "--outside", "--with", other, "--print");
      // So that the next machine still goes on from the first.
      machine.env.LEFTOFF_HANDOFF = "off";
      holds(await resume(machine, client, "go-on", "--session", session), [BEGIN, "6543", "[masked]"], [SECRET]);
    }
  },

  async rewind(world, harness) {
    const { first, client } = await begun(world, harness);
    scripts["wrong-turn"] = [JSON.parse(JSON.stringify(client.steps.at(-1)).replace("shell.txt", "wrong.txt"))];
    scripts["right-turn"] = [];
    await first.run(client.command("wrong-turn", true));
    assert(fs.existsSync(`${first.workspace}/wrong.txt`));
    const { session } = await first.leftoff("rewind", "last", "--conversation");
    await first.leftoff("snapshot");
    holds(await resume(first, client, "right-turn", "--session", session), [BEGIN, "6543"], ["wrong-turn", "wrong.txt"]);
    assert(!fs.existsSync(`${first.workspace}/wrong.txt`));
  },

  /** At a terminal, the second machine compacts the session. The others go on from the summary. */
  async terminal(world, harness) {
    const { first, client } = await begun(world, harness);
    const second = new Machine(world, "second");
    const compacting = await second.install(harness);
    scripts["typed-here"] = scripts["after-"] = [];
    const heard = listen("typed-here");
    // Codex's daemon would keep the session open after the client has ended.
    const own = { gemini: ["-m", "gemini-2.5-flash"], codex: ["--no-daemon"] }[harness] ?? [];
    await second.atTerminal(["leftoff", "resume", "--outside", "--", ...own], async (terminal) => {
      await terminal.shows(new RegExp(`${BEGIN}|Use existing model`));
      if (!terminal.screen().includes(BEGIN)) terminal.tmux("send-keys", "Down", "Enter");
      await terminal.shows(new RegExp(BEGIN));
      await terminal.enter("typed-here");
      holds(await until("the typed prompt", () => heard()[0]), [BEGIN, "6543"]);
      await terminal.enter(harness === "gemini" ? "/compress" : "/compact");
      await terminal.shows(/compacted|compaction|compressed/i);
    });
    const third = new Machine(world, "third");
    const there = await third.install(harness);
    // Some clients keep the latest turns besides their summary.
    const compacted = await resume(second, compacting, "after-own");
    const kept = [BEGIN, "alpha", "6543", "typed-here"].filter((it) => compacted.includes(it));
    const gone = [BEGIN, "alpha", "6543", "typed-here"].filter((it) => !compacted.includes(it));
    assert(gone.length > 0, "nothing was compacted");
    holds(await resume(third, there, "after-third"), ["after-own", ...kept], gone);
    holds(await resume(first, client, "after-first"), ["after-third", ...kept], gone);
  },

  rights: (world, harness) => rights[harness](world),
};

const [folder, ...chosen] = process.argv.slice(2);
await startModel();
let failures = 0;
for (const choice of chosen.length ? chosen : Object.keys(cases)) {
  const [name, only] = choice.split(":");
  for (const harness of only ? [only] : name === "rights" ? Object.keys(rights) : HARNESSES) {
    for (const prompt of Object.keys(scripts)) delete scripts[prompt];
    try {
      await cases[name](fs.mkdtempSync(`${folder}/${name}-${harness}-`), harness);
      console.log(`ok    ${name}:${harness}`);
    } catch (error) {
      failures++;
      console.log(`FAIL  ${name}:${harness}\n${error instanceof Error ? error.stack : error}`);
    }
  }
}
process.exit(failures ? 1 : 0);
