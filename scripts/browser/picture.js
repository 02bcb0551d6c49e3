// Takes the README's picture. usage: node picture.js demo.html report.png
import { address, launch } from "./browser.js";

const [file, path] = process.argv.slice(2);
const browser = await launch();
const page = await browser.newPage({ viewport: { width: 1500, height: 1160 }, deviceScaleFactor: 1.28 });
await page.goto(address(file));
await page.click(".diff > summary");
for (const other of await page.locator(".file:not(:has-text('src/limit.rs')) > summary").all()) await other.click();
await page.mouse.move(0, 0);
await page.locator("main").evaluate((main) => main.scrollTo(0, 0));
await page.screenshot({ path });
await browser.close();
