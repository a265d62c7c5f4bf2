// Fetches the page again every two seconds, and swaps in what has changed.
async function refresh() {
  const main = document.querySelector("main");
  const isInUse = main.querySelector("form") || !getSelection().isCollapsed;
  if (!document.hidden && !isInUse) {
    try {
      const response = await fetch(location.href, { signal: AbortSignal.timeout(10000) });
      const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
      const focused = [...main.querySelectorAll("a")].indexOf(document.activeElement);
      if (!fresh.isEqualNode(main)) {
        main.replaceWith(fresh);
        fresh.querySelectorAll("a")[focused]?.focus({ preventScroll: true });
      }
      document.getElementById("stale").hidden = true;
    } catch {
      document.getElementById("stale").hidden = false;
    }
  }
  setTimeout(refresh, 2000);
}
setTimeout(refresh, 2000);
