// In the head, so that the page is never drawn in the other theme first.
{
  const KEY = "leftoff-theme";
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const systemTheme = () => (prefersDark.matches ? "dark" : "light");
  const { dataset } = document.documentElement;

  /** A browser may refuse storage to a file. The choice then lasts until the page is left.
   * @type {(use: (storage: Storage) => string | null | void) => string | null | void} */
  const withStorage = (use) => {
    try {
      return use(localStorage);
    } catch {
      return null;
    }
  };
  /** @type {(theme: string) => void} */
  const show = (theme) => {
    dataset.theme = theme;
    document.querySelector("#theme")?.setAttribute("aria-pressed", String(theme === "dark"));
  };
  const showUsual = () => show(withStorage((storage) => storage.getItem(KEY)) ?? systemTheme());

  showUsual();
  addEventListener("DOMContentLoaded", showUsual);
  prefersDark.addEventListener("change", showUsual);
  addEventListener("click", ({ target }) => {
    if (target !== document.querySelector("#theme")) return;
    const theme = dataset.theme === "dark" ? "light" : "dark";
    // Choosing the system's theme means following it again.
    withStorage((storage) => (theme === systemTheme() ? storage.removeItem(KEY) : storage.setItem(KEY, theme)));
    show(theme);
  });
}
