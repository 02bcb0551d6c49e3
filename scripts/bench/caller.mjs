// Makes the calls that commands.py sends, one on each line, through the TypeScript client.
// usage: caller.mjs NPM_PREFIX
import { createRequire } from "node:module";
import readline from "node:readline";

const { Workspace } = await import(createRequire(`${process.argv[2]}/`).resolve("leftoff"));

for await (const line of readline.createInterface({ input: process.stdin })) {
  const { ws, env, method, args, options } = JSON.parse(line);
  const workspace = new Workspace(ws, { env, onWarning() {} });
  console.log(JSON.stringify(await workspace[method](...args, options)));
}
