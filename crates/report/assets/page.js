// Only the chosen run is parsed, and only what is open of it is in the document.

/** Entries that a long list shows at first, and adds each time. */
const PAGE = 100;
/** Unless its files fill a page, opening the diff opens the first of them, up to this many lines. */
const LINES_OPENED = 600;
const SCROLL_KEYS = ["ArrowDown", "ArrowUp", "PageDown", "PageUp", "Home", "End", " "];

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
const [main, chosen] = [one("main"), one("#chosen")];
const pageTitle = document.title;
const isNarrow = matchMedia("(max-width: 800px)");
const thisYear = new Date().getFullYear();
const [dayAndTime, withYear] = [undefined, /** @type {const} */ ("numeric")].map(
  (year) => new Intl.DateTimeFormat(undefined, { year, month: "short", day: "numeric", hour: "numeric", minute: "2-digit" }),
);

const runs = all("#runs > li").map((row) => {
  const link = /** @type {HTMLAnchorElement} */ (one("a", row));
  return { row, link, words: folded(row.dataset.words ?? "") };
});
/** @typedef {typeof runs[number]} Run */
/** @type {Run | undefined} */
let current;
const listed = () => runs.filter(({ row }) => !row.hidden);
const addressed = () => runs.find(({ link }) => link.hash === location.hash);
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
  all(".long:not(:has(+ .unfold))", root).forEach(foldLine);
  // The page's policy forbids style attributes, but not this.
  for (const element of [root, ...all("[data-fg], [data-bg], [data-columns]", root)]) {
    for (const name of ["fg", "bg", "columns", "digits"]) {
      element.style.setProperty(`--${name}`, element.dataset[name] ?? null);
    }
  }
  // What is wrapped of a line of code starts further in than the line does.
  for (const row of root.matches(".code") ? all(":scope > :not(p)", root) : []) {
    const indent = row.textContent.replaceAll("\t", "    ").search(/[^ ]/);
    if (indent > 0) row.style.setProperty("--indent", String(indent));
  }
  return root;
}

/** @param {HTMLElement} line */
function foldLine(line) {
  const button = Object.assign(document.createElement("button"), { className: "unfold" });
  /** @param {boolean} isOpen */
  const setUnfolded = (isOpen) =>
    Object.assign(button, { ariaExpanded: String(isOpen), textContent: isOpen ? "Fold this line" : "Show all of this line" });
  button.addEventListener("click", () => setUnfolded(button.ariaExpanded !== "true"));
  line.after(setUnfolded(false));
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

/** @param {Run} run */
function parse(run) {
  const parsed = document.createElement("template");
  // This is the page's own markup, in which the template engine escaped all of the run's text.
  const markup = one("noscript", run.row).textContent;
  unparsed = [];
  parsed.innerHTML = markup.replace(/<!--\[-->(.*?)<!--]-->/gs, (_, part) => String(unparsed.push(part) - 1));
  const article = one("article", parsed.content);
  all(".badges button", article).forEach((badge, index) => badge.addEventListener("click", () => reveal(index)));
  return prepare(article);
}

/** What stands in for a run when there is none to show. */
function notice() {
  const unknown = `This page has no run at ${location.hash}. It may be older than those listed, or from another workspace.`;
  const textContent = location.hash ? unknown : runs.length ? "No run matches." : "";
  return Object.assign(document.createElement("p"), { className: "quiet", textContent });
}

/** Shows the run that the address names, or with no address the first in the list. */
function route() {
  const isReading = Boolean(location.hash);
  const run = isReading ? addressed() : isNarrow.matches ? current : listed()[0];
  document.body.classList.toggle("reading", isReading);
  if (!run || run !== current) {
    current?.link.removeAttribute("aria-current");
    run?.link.setAttribute("aria-current", "true");
    current = run;
    chosen.replaceChildren(run ? parse(run) : notice());
    main.scrollTo(0, 0);
  }
  document.title = run && main.offsetWidth ? `${one("strong", run.link).textContent} · ${pageTitle}` : pageTitle;
  run?.link.scrollIntoView({ block: "nearest" });
}

/** Goes to an address. Each entry in the history keeps the list's filters, so Back brings them back.
 * @param {string} hash
 * @param {{replaces: boolean, isSearch?: boolean}} how */
function go(hash, { replaces, isSearch = false }) {
  const state = { query: search.value, status: one("#statuses :checked").getAttribute("value"), isSearch };
  history[replaces ? "replaceState" : "pushState"](state, "", hash || location.href.split("#")[0]);
  route();
}

/** @param {{query: string, status: string}} filters */
function setFilters({ query, status }) {
  search.value = query;
  for (const input of all("#statuses input")) Object.assign(input, { checked: input.getAttribute("value") === status });
  applyFilters();
}

/** Follows the address after a load, a link, or Back or Forward. */
function arrive() {
  if (history.state) setFilters(history.state);
  else if (addressed()?.row.hidden) setFilters({ query: "", status: "" });
  go(location.hash, { replaces: true, isSearch: history.state?.isSearch });
  if (isNarrow.matches) (location.hash ? main : current?.link)?.focus();
}

function applyFilters() {
  const matches = matcher(search.value);
  const found = new Set(runs.filter(({ words }) => matches(words)));
  /** @type {(status: string | null) => (run: Run) => boolean} */
  const has = (status) => (run) => !status || run.row.dataset.status === status;
  for (const label of all("#statuses label")) {
    const hasStatus = has(one("input", label).getAttribute("value"));
    label.hidden = !runs.some(hasStatus);
    one("b", label).textContent = String([...found].filter(hasStatus).length);
  }
  const isWanted = has(one("#statuses :checked").getAttribute("value"));
  for (const run of runs) run.row.hidden = !found.has(run) || !isWanted(run);
  const shown = listed().length;
  one("#found").textContent = shown === runs.length ? "" : shown ? `${shown} of ${runs.length} runs` : "No run matches";
}

/** Goes to the run that is `by` places on in the list, or to the first.
 * @param {number} [by] */
function step(by) {
  const shown = listed();
  const at = shown.findIndex((run) => run === current);
  const run = by && at >= 0 ? shown[at + by] : shown[0];
  if (!run) return;
  // A walk through the list is one entry in the history.
  go(run.link.hash, { replaces: Boolean(by && location.hash) && !history.state?.isSearch });
  (isNarrow.matches ? main : run.link).focus();
}

function toggleDiff() {
  const summary = /** @type {HTMLElement | null} */ (chosen.querySelector(".diff > summary"));
  summary?.click();
  summary?.focus();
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
    d: toggleDiff,
    t: () => one("#theme").click(),
    Escape: () => (isNarrow.matches ? one("#back").click() : current?.link.focus()),
    "/": () => {
      if (isNarrow.matches && location.hash) go("", { replaces: false });
      search.focus();
      search.select();
    },
  }[key];
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const target = /** @type {HTMLElement} */ (event.target);
  const action = actionOf(event.key, target);
  // The browser then scrolls the run, and not the list or nothing at all.
  if (!action && SCROLL_KEYS.includes(event.key) && target.matches("body, #runs a")) main.focus();
  if (action) event.preventDefault();
  action?.();
});
addEventListener("popstate", arrive);
isNarrow.addEventListener("change", route);
one("#skip").addEventListener("click", (event) => {
  event.preventDefault();
  main.focus();
});
one("search").addEventListener("input", () => {
  applyFilters();
  // One search is one entry in the history, however many keys it takes.
  go(addressed()?.row.hidden === false ? location.hash : "", { replaces: history.state?.isSearch, isSearch: true });
});

prepare(document.body);
applyFilters();
arrive();
