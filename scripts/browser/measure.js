// Prints how long pages take in Chromium, as the median of five. usage: node measure.js PAGE...
import { statSync } from "node:fs";
import { address, launch } from "./browser.js";

const browser = await launch();
for (const file of process.argv.slice(2)) {
  const rounds = [];
  for (let round = 0; round < 5; round++) {
    const page = await browser.newPage();
    await page.goto(address(file));
    rounds.push(
      await page.evaluate(async () => {
        const painted = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
        await painted();
        const load = performance.now();
        /** @type {HTMLElement} */ (document.querySelector(".diff > summary")).click();
        while (!document.querySelector(".file")) await painted();
        await painted();
        return { load, diff: performance.now() - load };
      }),
    );
    await page.close();
  }
  /** @type {(times: number[]) => string} */
  const median = (times) => `${times.sort((a, b) => a - b)[2].toFixed(0)} ms`;
  const [load, diff] = [median(rounds.map((round) => round.load)), median(rounds.map((round) => round.diff))];
  console.log(`${file}: ${(statSync(file).size / 1e6).toFixed(1)} MB, shown in ${load}, diff opened in ${diff}`);
}
await browser.close();
