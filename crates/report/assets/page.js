// Only the chosen run is parsed, and only what is open of it is in the document.

/** Entries that a long list shows at first, and adds each time. */
const PAGE = 100;
/** Unless its files fill a page, opening the diff opens the first of them, up to this many lines. */
const LINES_OPENED = 600;

/** @type {(selector: string, within?: ParentNode) => HTMLElement[]} */
const all = (selector, within = document) => /** @type {HTMLElement[]} */ ([...within.querySelectorAll(selector)]);
/** @type {(selector: string, within?: ParentNode) => HTMLElement} */
const one = (selector, within = document) => /** @type {HTMLElement} */ (within.querySelector(selector));
/** @type {(text: string) => string} */
const folded = (text) => text.normalize().toLowerCase();
/** @type {(query: string) => (text: string) => boolean} */
const matcher = (query) => {
  const words = folded(query).split(/\s+/);
  return (text) => words.every((word) => text.includes(word));
};

const search = /** @type {HTMLInputElement} */ (one("#search"));
const [main, chosen, theme] = [one("main"), one("#chosen"), one("#theme")];
const isNarrow = matchMedia("(max-width: 800px)");
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const thisYear = new Date().getFullYear();
const [dayAndTime, withYear] = [undefined, /** @type {const} */ ("numeric")].map(
  (year) => new Intl.DateTimeFormat(undefined, { year, month: "short", day: "numeric", hour: "numeric", minute: "2-digit" }),
);

const runs = all("#runs > li").map((row) => {
  const link = /** @type {HTMLAnchorElement} */ (one("a", row));
  return { row, link, words: folded(`${link.textContent} ${row.dataset.words}`) };
});
/** @type {typeof runs[number] | undefined} */
let current;
/** The content of each closed `details`. @type {WeakMap<Element, HTMLElement>} */
const bodies = new WeakMap();
/** Markup of the chosen run that is parsed when it is opened. @type {string[]} */
let unparsed = [];

/** Readies markup for the document: takes out what is out of sight, and finishes the rest.
 * @param {HTMLElement} root */
function prepare(root) {
  for (let list; (list = one(".paged:not(details *)", root)); ) paginate(list);
  for (const details of all("details:not(details *)", root)) fold(details);
  for (const time of all("time", root)) {
    const date = new Date(time.getAttribute("datetime") ?? "");
    if (Number.isNaN(date.getTime())) continue;
    time.title = time.textContent;
    time.textContent = (date.getFullYear() === thisYear ? dayAndTime : withYear).format(date);
  }
  // The page's policy forbids style attributes, but not this.
  for (const element of [root, ...all("[data-fg], [data-bg], [data-columns]", root)]) {
    for (const name of ["fg", "bg", "columns", "digits"]) {
      element.style.setProperty(`--${name}`, element.dataset[name] ?? null);
    }
  }
  return root;
}

/** @param {HTMLElement} details */
function fold(details) {
  if (!bodies.has(details)) {
    const body = /** @type {HTMLElement} */ (details.lastElementChild);
    body.remove();
    bodies.set(details, body);
    details.addEventListener("toggle", () => setOpen(details, details.hasAttribute("open")));
    setOpen(details, details.hasAttribute("open"));
  }
  return details;
}

/** @type {(details: HTMLElement, isOpen: boolean) => void} */
function setOpen(details, isOpen) {
  const body = /** @type {HTMLElement} */ (bodies.get(details));
  details.toggleAttribute("open", isOpen);
  if (!isOpen) return body.remove();
  if (body.parentNode) return;
  if (!body.classList.contains("ready")) {
    if (body.classList.contains("later")) body.innerHTML = unparsed[Number(body.textContent)];
    prepare(body).classList.add("ready");
    const files = all(".file", body);
    let lines = 0;
    for (const file of files.length < PAGE ? files : []) {
      const more = Number(bodies.get(file)?.dataset.rows);
      if (lines + more > LINES_OPENED) break;
      lines += more + 5;
      setOpen(file, true);
    }
  }
  details.append(body);
}

/** Shows a list's entries a page at a time, under a filter if there are many.
 * @param {HTMLElement} list */
function paginate(list) {
  const entries = /** @type {HTMLElement[]} */ ([...list.children]);
  const filter = Object.assign(document.createElement("input"), {
    type: "search",
    placeholder: "Filter by path",
    ariaLabel: "Filter by path",
  });
  const more = Object.assign(document.createElement("button"), { className: "next" });
  let matching = entries;
  const showMore = () => {
    const page = matching.slice(list.childElementCount, list.childElementCount + PAGE);
    list.append(...page.map((entry) => (entry.matches("details") ? fold(entry) : entry)));
    const left = matching.length - list.childElementCount;
    more.textContent = left ? `Show more (${left.toLocaleString("en")} left)` : "No path matches";
    more.disabled = !left;
    more.hidden = !left && matching.length > 0;
    return page[0];
  };
  const restart = () => {
    const matches = matcher(filter.value);
    matching = filter.value ? entries.filter((entry) => matches(folded(one("code", entry).textContent))) : entries;
    list.replaceChildren();
    showMore();
  };
  filter.addEventListener("input", restart);
  more.addEventListener("click", () => showMore().querySelector("summary")?.focus());
  list.classList.remove("paged");
  if (entries.length > 12) list.before(filter);
  list.after(more);
  restart();
}

/** Opens the diff at the file of a badge, or at the first file that has none.
 * @param {number} index */
function reveal(index) {
  const diff = one(".diff", chosen);
  setOpen(diff, true);
  const filter = diff.querySelector("input");
  if (filter?.value) Object.assign(filter, { value: "" }).dispatchEvent(new Event("input"));
  const file = all(".file", diff)[index];
  setOpen(file, true);
  file.scrollIntoView();
  one("summary", file).focus();
}

/** Shows the run that the address names, or else the first in the list. */
function route() {
  const named = runs.find(({ link }) => link.hash === location.hash);
  const run = named ?? (isNarrow.matches ? current : runs.find(({ row }) => !row.hidden));
  document.body.classList.toggle("reading", Boolean(named));
  if (run && run !== current) {
    current?.link.removeAttribute("aria-current");
    current = run;
    run.link.ariaCurrent = "true";
    const parsed = document.createElement("template");
    // This is the page's own markup, in which the template engine escaped all of the run's text.
    const markup = one("noscript", run.row).textContent;
    unparsed = [];
    parsed.innerHTML = markup.replace(/<!--\[-->(.*?)<!--]-->/gs, (_, part) => String(unparsed.push(part) - 1));
    const article = one("article", parsed.content);
    chosen.replaceChildren(prepare(article));
    all(".badges button", article).forEach((badge, index) => badge.addEventListener("click", () => reveal(index)));
    main.scrollTo(0, 0);
  }
  run?.link.scrollIntoView({ block: "nearest" });
  if (isNarrow.matches) (named ? main : run?.link)?.focus();
}

function applyFilters() {
  const matches = matcher(search.value);
  const found = new Set(runs.filter(({ words }) => matches(words)));
  /** @type {(status: string | null) => (run: typeof runs[number]) => boolean} */
  const has = (status) => (run) => !status || run.row.dataset.status === status;
  for (const label of all("#statuses label")) {
    const hasStatus = has(one("input", label).getAttribute("value"));
    label.hidden = !runs.some(hasStatus);
    one("b", label).textContent = String([...found].filter(hasStatus).length);
  }
  const isWanted = has(one("#statuses :checked").getAttribute("value"));
  for (const run of runs) run.row.hidden = !found.has(run) || !isWanted(run);
  const shown = runs.filter(({ row }) => !row.hidden).length;
  one("#found").textContent = shown === runs.length ? "" : shown ? `${shown} of ${runs.length} runs` : "No run matches";
}

/** Goes to the run that is `by` places on in the list, or to the first.
 * @param {number} [by] */
function step(by) {
  const shown = runs.filter(({ row }) => !row.hidden);
  const at = shown.findIndex((run) => run === current);
  const run = by && at >= 0 ? shown[at + by] : shown[0];
  if (!run) return;
  location.replace(run.link.hash);
  run.link.focus();
  route();
}

/** @param {boolean} isDark */
function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  theme.ariaPressed = String(isDark);
}

/** @type {(key: string, target: HTMLElement) => (() => void) | undefined} */
function actionOf(key, target) {
  if (target === search) return ["Enter", "ArrowDown"].includes(key) ? () => step() : undefined;
  if (target.matches("[type=search]")) return undefined;
  const [next, previous] = [() => step(1), () => step(-1)];
  return {
    ...(target.closest("#runs") && { ArrowDown: next, ArrowUp: previous, ArrowRight: () => main.focus() }),
    j: next,
    k: previous,
    d: () => one(".diff > summary", chosen)?.click(),
    t: () => theme.click(),
    Escape: () => (isNarrow.matches ? one("#back").click() : current?.link.focus()),
    "/": () => {
      if (isNarrow.matches) one("#back").click();
      route();
      search.focus();
      search.select();
    },
  }[key];
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const action = actionOf(event.key, /** @type {HTMLElement} */ (event.target));
  if (action) event.preventDefault();
  action?.();
});
addEventListener("hashchange", () => {
  // A key that changed the address has gone there already.
  const isReading = document.body.classList.contains("reading");
  if (isReading ? location.hash !== current?.link.hash : location.hash) route();
});
isNarrow.addEventListener("change", route);
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
theme.addEventListener("click", () => setTheme(theme.ariaPressed !== "true"));
one("search").addEventListener("input", applyFilters);

setTheme(prefersDark.matches);
prepare(document.body);
applyFilters();
route();
