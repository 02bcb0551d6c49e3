// Drives the pages that pages.sh wrote to the folder PAGES.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { address, launch } from "./browser.js";

const MARKUP = `"'></noscript></template></script><img src=x onerror=alert(1)><script>alert(2)</script>&lt;{{7}}`;
const PHONE = { viewport: { width: 360, height: 740 }, isMobile: true, hasTouch: true };

const browser = await launch();
after(() => browser.close());

/** A test of one page, during which it must make no request, and raise no error or dialog. */
function check(title, name, options, body) {
  test(title, async () => {
    const page = await browser.newPage({ offline: true, ...options });
    const [url, surprises] = [address(`${process.env.PAGES}/${name}.html`), []];
    page.on("request", (request) => request.url().startsWith(url) || surprises.push(request.url()));
    page.on("console", (message) => surprises.push(message.text()));
    page.on("pageerror", (error) => surprises.push(error.message));
    page.on("dialog", (dialog) => surprises.push(dialog.message()) && dialog.dismiss());
    await page.goto(url);
    // A browser may drop keys that come before its first frame.
    if (options.javaScriptEnabled !== false) await painted(page);
    await body(page, surprises);
    assert.deepEqual(surprises, []);
    await page.close();
  });
}

const painted = (page) => page.evaluate(() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done))));
const texts = (page, selector) => page.locator(`${selector}:visible`).allTextContents();
const count = (page, selector) => page.locator(selector).count();
const reading = (page, title) => page.locator("h2", { hasText: title }).waitFor();
const choose = async (page, title) => {
  await page.click(`#runs a:has-text("${title}")`);
  await reading(page, title);
};
const style = (locator, name, pseudo) =>
  locator.first().evaluate((element, [name, pseudo]) => getComputedStyle(element, pseudo)[name], [name, pseudo]);
const press = async (page, ...keys) => {
  for (const key of keys) await page.keyboard.press(key);
};
const openDiff = async (page) => {
  await page.click(".diff > summary");
  await page.waitForSelector(".file");
};

check("the card has a count, four badges and the diff in details", "demo", {}, async (page) => {
  assert.deepEqual(await texts(page, ".changes h3"), ["Changed 5 files"]);
  assert.deepEqual(await texts(page, ".badges button"), ["bucket.rs", "lib.rs", "limit.rs", "throttle.rs", "+1 more"]);
  assert.equal(await count(page, ".file"), 0);
  await page.click(".badge:text('limit.rs')");
  const file = page.locator(".file:has(:focus)");
  assert.equal(await file.locator("del").textContent(), "        bucket.attempts += 1;\n");
  assert.match(await style(file.locator("del"), "content", "::before"), /"7"/);
  assert.match(await style(file.locator("ins").last(), "content", "::after"), /"11.*\+"/);
  assert.notEqual(await style(file.locator(".keyword"), "color"), await style(file.locator("ins"), "color"));
  assert.match((await texts(page, ".snapshot li"))[0], /repository on main at \w{8}, with a patch/);
});

check("the conversation is beside the diff, with its tools folded", "demo", {}, async (page) => {
  assert.deepEqual(await texts(page, ".talk b"), ["User", "claude", "Edit", "Result", "Bash", "Result", "claude"]);
  assert.deepEqual(await texts(page, ".prompt p"), ["Rate-limit the login endpoint.\nFive attempts a minute for each address."]);
  assert.deepEqual(await texts(page, ".tool code"), ["src/limit.rs", "cargo test login"]);
  await page.click(".tool summary");
  assert.equal(await page.textContent(".tool p"), "file_path: src/limit.rs\nold_string: bucket.attempts += 1;");
  const [talk, diff] = [await page.locator(".talk").boundingBox(), await page.locator(".changes").boundingBox()];
  assert.ok(talk.y === diff.y && talk.x + talk.width < diff.x);
  await choose(page, "Move sessions");
  assert.equal(await count(page, ".talk"), 0);
});

check("markup in a conversation is text", "markup", {}, async (page) => {
  for (const summary of await page.locator(".talk summary").all()) await summary.click();
  await page.waitForSelector(".failure p");
  const said = String.raw`${MARKUP}<!--]--> [link](https://example.com) \u{202e}`;
  assert.deepEqual(await texts(page, ".talk li p"), [said, `command: ${said}`, said]);
  assert.deepEqual(await texts(page, ".tool b"), [said]);
  assert.equal(await count(page, ".talk :is(p, b, code) *"), 0);
});

check("search and the status filter narrow the list together", "demo", {}, async (page) => {
  await page.fill("#search", "CART.ts copilot");
  assert.deepEqual(await texts(page, "#runs strong"), ["Fix the total of an empty cart"]);
  await page.check("[value=failed]");
  assert.deepEqual(await texts(page, "#found"), ["No run matches"]);
  await page.fill("#search", "");
  assert.deepEqual(await texts(page, "#runs strong"), ["Move sessions to Postgres"]);
  assert.deepEqual(await texts(page, "#statuses label"), ["All 6", "Completed 4", "Failed 1", "Cancelled 1"]);
});

check("each run has an address", "demo", {}, async (page) => {
  await page.click("text=Move sessions");
  await reading(page, "Move sessions");
  await page.reload();
  await reading(page, "Move sessions");
  await page.goBack();
  await reading(page, "Rate-limit");
});

check("the keyboard reaches everything", "demo", {}, async (page) => {
  await press(page, "j", "ArrowDown", "k");
  await reading(page, "Fix the total");
  await press(page, "d");
  await page.waitForSelector("text=Binary files");
  await press(page, "d", "/");
  await page.keyboard.type("jkdt");
  assert.equal(await page.inputValue("#search"), "jkdt");
  await press(page, "Escape");
  await page.keyboard.type("image");
  await press(page, "Enter");
  await reading(page, "image tests");
  assert.doesNotMatch((await texts(page, "samp")).join(), /test 1 /);
  await press(page, "ArrowRight", "Tab", "Enter");
  await page.waitForSelector("text=test 1 ...");
  await press(page, "/", "Backspace", "Tab", "ArrowRight", "ArrowRight");
  assert.deepEqual(await texts(page, "#runs strong"), ["Move sessions to Postgres"]);
});

check("an address that names no run says so, and shows none", "demo", {}, async (page) => {
  await page.goto(`${page.url()}#run-unknown`);
  for (const again of [() => {}, () => page.reload()]) {
    await again();
    await page.waitForSelector("#chosen :text('no run at #run-unknown')");
    assert.equal(await count(page, "h2, [aria-current]"), 0);
    assert.equal(await page.title(), "storefront · leftoff");
  }
  await choose(page, "Move sessions");
});

check("Back takes a search back one step at a time, and Forward repeats it", "demo", {}, async (page) => {
  const shows = async (query, runs, title) => {
    await page.waitForFunction((title) => document.title.startsWith(title), title);
    assert.deepEqual([await page.inputValue("#search"), await count(page, "#runs > li:visible")], [query, runs]);
  };
  await press(page, "/");
  await page.keyboard.type("the t");
  await press(page, "Backspace", "i", "m", "a", "Enter");
  await shows("the ima", 1, "Find out why");
  await page.goBack();
  assert.equal(new URL(page.url()).hash, "");
  await shows("the ima", 1, "Find out why");
  await page.goBack();
  await shows("", 6, "Rate-limit");
  await page.goForward();
  await page.reload();
  await shows("the ima", 1, "Find out why");
});

check("Back after walking the list stays on the page", "demo", {}, async (page) => {
  await press(page, "j", "j");
  await reading(page, "Upgrade the payment");
  await page.goBack();
  await reading(page, "Rate-limit");
});

check("the run on screen is one that the search found", "demo", {}, async (page) => {
  await choose(page, "Move sessions");
  await page.fill("#search", "src/");
  assert.deepEqual(await texts(page, "h2"), ["Move sessions to Postgres"]);
  await page.fill("#search", "cart");
  assert.deepEqual(await texts(page, "h2"), ["Fix the total of an empty cart"]);
  await page.fill("#search", "cart nowhere");
  assert.deepEqual(await texts(page, "#chosen > *"), ["No run matches."]);
  await page.goto(`${page.url()}#run-k3f6t9wa`);
  await reading(page, "Rate-limit");
  assert.equal(await page.inputValue("#search"), "");
});

check("a search does not look at dates or counts", "demo", {}, async (page) => {
  const date = await page.getAttribute("#runs time", "datetime");
  for (const query of [date.slice(0, 7), date.slice(11, 16), "utc", "+75", "files"]) {
    await page.fill("#search", query);
    assert.deepEqual(await texts(page, "#found"), ["No run matches"], query);
  }
});

check("the tab's title names the run", "demo", {}, async (page) => {
  assert.equal(await page.title(), "Rate-limit the login endpoint · storefront · leftoff");
  await choose(page, "Move sessions");
  assert.equal(await page.title(), "Move sessions to Postgres · storefront · leftoff");
});

check("each run says whether its final work is stored, where, and how to fetch it", "trouble", {}, async (page) => {
  for (const [title, verdict, account] of [
    ["Print too much", "Stored", /is in ~\/store under the task trouble.*restore --store \S+ --task trouble --snapshot \S+/s],
    ["Have another task", "Stored", /under the task other.*restore .*--task other --snapshot/s],
    ["Have no task", "Not stored", /had no task.*leftoff snapshot/s],
    ["End after the last snapshot", "Final work not stored", /taken before this run ended/],
  ]) {
    await choose(page, title);
    assert.deepEqual(await texts(page, ".byline .status ~ .status, .snapshot .status"), [verdict, verdict]);
    assert.equal(await count(page, ".snapshot .completed"), Number(verdict === "Stored"));
    assert.match(await page.textContent(".account"), account);
  }
});

check("output that was cut, and files that are not counted, have a note", "trouble", {}, async (page) => {
  await choose(page, "Print too much");
  assert.match(await page.textContent(".output .note"), /At least 1,000 earlier lines could not be kept/);
  assert.match(await page.textContent(".changes .note"), /totals leave out 1 file/);
  assert.deepEqual(await texts(page, "[aria-current] .lines, .changes header .lines"), ["≥ +1 −0", "≥ +1 −0"]);
  await choose(page, "Very long lines");
  assert.equal(await count(page, "main .note, main abbr"), 0);
});

check("an agent that did not start has its reason, and a signal its name", "trouble", {}, async (page) => {
  await choose(page, "Start what is not there");
  assert.match(await page.textContent("article > .note"), /cannot start "no-such-agent": No such file/);
  await choose(page, "Crash");
  assert.match(await page.textContent(".byline"), /ended by SIGKILL\s*$/);
});

check("a long line uses the whole pane, and a very long one is folded", "trouble", {}, async (page) => {
  await choose(page, "Very long lines");
  await openDiff(page);
  for (const pane of [".code", "samp"]) {
    const [line, button] = [page.locator(`${pane} .long`), page.locator(`${pane} .unfold`)];
    const folded = await line.boundingBox();
    assert.ok(folded.height <= 60 && folded.width > 700, JSON.stringify(folded));
    await button.press("Enter");
    assert.ok((await line.boundingBox()).height > 3 * folded.height);
    assert.match(await line.textContent(), /"key130":true\n$/);
    await button.press("Enter");
    assert.equal((await line.boundingBox()).height, folded.height);
  }
  const indent = await page.$eval("ins", (row) => {
    const range = new Range();
    range.selectNodeContents(row);
    const [first, ...rest] = range.getClientRects();
    return rest.find(({ y }) => y > first.y).x - first.x;
  });
  assert.ok(indent > 30, "what is wrapped is indented past the line's own start");
});

/** Holds a key down until a pane has moved. */
async function scrolls(page, key, selector, side) {
  for (let presses = 0; !(await page.$eval(selector, (pane, side) => pane[side], side)); presses++) {
    assert.ok(presses < 200, `${key} does not scroll ${selector}`);
    await press(page, key);
    await painted(page);
  }
}

check("the first Tab is a link that skips the list", "demo", {}, async (page) => {
  await press(page, "Tab");
  assert.deepEqual(await texts(page, ":focus"), ["Skip to the run"]);
  assert.ok((await page.locator(":focus").boundingBox()).y >= 0);
  await press(page, "Enter", "Tab");
  assert.equal(await count(page, ".talk:focus"), 1);
});

for (const keys of [["PageDown"], ["ArrowDown"], ["j", "k", "End"], ["d", "ArrowDown"]]) {
  check(`${keys.join(", ")} scrolls the run`, "demo", { viewport: { width: 1280, height: 400 } }, async (page) => {
    await press(page, ...keys.slice(0, -1));
    await scrolls(page, keys.at(-1), "main", "scrollTop");
  });
}

check("Tab reaches the diff and the terminal, and arrows scroll them", "trouble", { viewport: PHONE.viewport }, async (page) => {
  await choose(page, "Very long lines");
  await press(page, "d");
  await page.waitForSelector(".code");
  for (const pane of [".code", ".terminal pre"]) {
    await press(page, "Tab", "Tab");
    await scrolls(page, "ArrowRight", pane, "scrollLeft");
  }
});

/** The lowest WCAG contrast of any text in sight. */
function lowestContrast() {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (...layers) => {
    for (canvas.fillStyle of layers) canvas.fillRect(0, 0, 1, 1);
    const linear = (value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
    const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) => linear(byte / 255));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  };
  const behind = (element) => (element ? [...behind(element.parentElement), getComputedStyle(element).backgroundColor] : []);
  const hasText = (element) => [...element.childNodes].some((node) => node.data?.trim());
  const shown = [...document.querySelectorAll("body *")].filter((it) => it.checkVisibility() && hasText(it));
  const ratios = shown.map((it) => luminance(getComputedStyle(it).color) / luminance(...behind(it)));
  return Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio)));
}

check("text can be read in any colour on any background", "trouble", {}, async (page) => {
  await choose(page, "Every colour");
  assert.ok((await count(page, "samp [data-bg]")) > 800);
  const contrast = await page.evaluate(lowestContrast);
  assert.ok(contrast >= 4.499, `${contrast}`);
});

for (const colorScheme of ["light", "dark"]) {
  check(`the ${colorScheme} theme follows the system, reads well, switches and is remembered`, "demo", { colorScheme }, async (page) => {
    const isDark = async () => Number((await style(page.locator("body"), "backgroundColor")).match(/\d+/)) < 128;
    await openDiff(page);
    assert.equal(await isDark(), colorScheme === "dark");
    const contrast = await page.evaluate(lowestContrast);
    assert.ok(contrast >= 4.5 && contrast < 21, `${contrast}`);
    await press(page, "t");
    assert.equal(await isDark(), colorScheme !== "dark");
    await page.reload();
    assert.equal(await isDark(), colorScheme !== "dark");
    assert.equal(await page.getAttribute("#theme", "aria-pressed"), String(colorScheme !== "dark"));
    await page.click("#theme");
    await page.emulateMedia({ colorScheme: colorScheme === "dark" ? "light" : "dark" });
    await page.reload();
    assert.equal(await isDark(), colorScheme !== "dark", "it follows the system again");
  });
}

for (const name of ["demo", "markup"]) {
  check(`${name} fits a phone, with the list and the run in turn`, name, PHONE, async (page) => {
    const overflow = () =>
      page.$$eval("body :not(samp, samp *, .code *)", (all) => all.filter((it) => it.getBoundingClientRect().right > 360.5).length);
    assert.equal(await page.isVisible("main"), false);
    assert.equal(await overflow(), 0);
    await page.tap("#runs a");
    await openDiff(page);
    assert.equal(await page.isVisible("nav"), false);
    assert.equal(await overflow(), 0);
    await page.tap("#back");
    await page.waitForSelector("nav");
  });
}

check("markup in titles, names, diffs and output is text", "markup", {}, async (page) => {
  await openDiff(page);
  assert.equal(await page.title(), `${await page.textContent("h2")} · <b>project · leftoff`);
  assert.deepEqual(await texts(page, "h2"), [String.raw`${MARKUP} \u{1b}[31m \u{202e}esrever`]);
  assert.equal((await texts(page, "dd"))[0], MARKUP);
  assert.equal((await texts(page, ".badge"))[0], String.raw`<img src=x onerror=alert(3)>"'\n\u{202e}txt.exe`);
  const lines = [`${MARKUP}\n`, String.raw`\u{1b}]0;title\u{7}\u{202e}` + "\n"];
  assert.deepEqual((await texts(page, "ins")).slice(1, 5), [...lines, ...lines]);
  assert.ok((await texts(page, "samp"))[0].startsWith(MARKUP));
  assert.equal(await count(page, "img, h1 *, main script"), 0);
});

check("the terminal has its colours and its cells", "markup", {}, async (page) => {
  const piece = (text) => page.locator(`samp span:text-is("${text}")`);
  assert.equal(await style(piece("orange"), "color"), "rgb(255, 135, 0)");
  assert.equal(await style(piece("inverse"), "backgroundColor"), "rgb(201, 202, 203)");
  assert.equal(await style(piece("inverse"), "color"), await style(page.locator(".terminal"), "backgroundColor"));
  const [wide, line] = [await piece("本").boundingBox(), await page.locator("samp").boundingBox()];
  const cell = (await piece("orange").boundingBox()).width / 6;
  assert.ok(Math.abs(wide.x + wide.width - line.x - 4 * cell) < 0.5);
});

check("the policy stops code and requests that are not the page's own", "demo", {}, async (page, surprises) => {
  const outcome = await page.evaluate(async () => {
    document.body.append(Object.assign(document.createElement("script"), { text: "window.ran = true" }));
    return [window.ran ?? false, await fetch("data:,").then(() => "fetched", () => "refused")];
  });
  assert.deepEqual(outcome, [false, "refused"]);
  assert.ok(surprises.splice(0).every((message) => message.includes("Content Security Policy")));
});

check("without scripts, every run can still be read", "demo", { javaScriptEnabled: false }, async (page) => {
  assert.equal((await texts(page, "h2")).length, 6);
  await page.click(".diff > summary");
  await page.click(".file:has-text('limit.rs') > summary");
  assert.deepEqual(await texts(page, "del"), ["        bucket.attempts += 1;\n"]);
});

check("5,000 files stay out of the document until they are asked for", "wide", {}, async (page) => {
  assert.deepEqual(await texts(page, ".more"), ["+4,996 more"]);
  assert.ok((await count(page, "*")) < 200);
  await openDiff(page);
  assert.equal(await count(page, ".file"), 100);
  assert.ok((await count(page, "*")) < 1500);
  await page.click(".diff .next");
  assert.equal(await count(page, ".file"), 200);
  await page.fill(".diff input", "5000.py");
  await page.click(".file > summary");
  await page.waitForSelector("ins:has-text('module 5000')");
  await page.click(".more");
  assert.deepEqual(await texts(page, ":focus code"), ["module-0005.py"]);
  await page.click(".diff > summary");
  await page.waitForSelector(".file", { state: "detached" });
});
