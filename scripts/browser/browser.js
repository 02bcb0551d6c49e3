import { execFileSync } from "node:child_process";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

/** Starts the Chromium that CHROMIUM names, or else the one on PATH. */
export function launch() {
  const executablePath = process.env.CHROMIUM || execFileSync("sh", ["-c", "command -v chromium"]).toString().trim();
  return chromium.launch({ executablePath, args: ["--disable-smooth-scrolling"] });
}

/** @type {(path: string) => string} */
export const address = (path) => pathToFileURL(path).href;
