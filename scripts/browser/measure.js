// Prints the processor time that pages take on Chromium's main thread, as the median of five.
// usage: node measure.js PAGE...
import { statSync } from "node:fs";
import { address, launch } from "./browser.js";

/** @type {(times: number[]) => string} */
const median = (times) => `${(1000 * times.sort((a, b) => a - b)[2]).toFixed(0)} ms`;

const browser = await launch();
for (const file of process.argv.slice(2)) {
  const [loads, diffs] = /** @type {number[][]} */ ([[], []]);
  for (let round = 0; round < 5; round++) {
    const page = await browser.newPage();
    const devtools = await page.context().newCDPSession(page);
    await devtools.send("Performance.enable", { timeDomain: "threadTicks" });
    const spent = async () => {
      await page.evaluate(() => new Promise((painted) => requestAnimationFrame(() => setTimeout(painted))));
      const { metrics } = await devtools.send("Performance.getMetrics");
      return metrics.find(({ name }) => name === "TaskDuration")?.value ?? NaN;
    };
    await page.goto(address(file));
    loads.push(await spent());
    await page.keyboard.press("d");
    await page.waitForFunction(() => document.querySelector(".file"));
    diffs.push((await spent()) - loads[round]);
    await page.close();
  }
  const size = `${(statSync(file).size / 1e6).toFixed(2)} MB`;
  console.log(`${file}: ${size}, ${median(loads)} to show, ${median(diffs)} to open the diff`);
}
await browser.close();
