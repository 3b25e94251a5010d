// Keeps every element marked `data-live` up to date, and shows times in the reader's zone.

const PERIOD_MS = 1500;
// A large page is fetched less often, so that no reader costs the manager much.
const BYTES_PER_MS = 50;

/** @param {ParentNode} root */
function localise(root) {
  for (const element of root.querySelectorAll("time")) {
    const time = new Date(element.dateTime);
    const isToday = time.toDateString() === new Date().toDateString();
    element.textContent = isToday ? time.toLocaleTimeString() : time.toLocaleString();
  }
}

/**
 * Leaves alone a part that has not changed, or that the reader is selecting text in.
 * @param {Element} old
 * @param {Element | null} fresh
 */
function replace(old, fresh) {
  const selection = getSelection();
  const isSelected = selection && !selection.isCollapsed && old.contains(selection.anchorNode);
  if (!fresh || isSelected || old.isEqualNode(fresh)) return;
  /** @type {(root: Element) => HTMLElement[]} */
  const controls = (root) => [...root.querySelectorAll("a"), ...root.querySelectorAll("button")];
  const focused = controls(old).find((control) => control === document.activeElement);
  const scrolled = old.querySelector(".scroll")?.scrollLeft ?? 0;
  old.replaceWith(fresh);
  fresh.querySelector(".scroll")?.scrollTo(scrolled, 0);
  controls(fresh)
    .find((control) => control.isEqualNode(focused ?? null))
    ?.focus({ preventScroll: true });
}

/** @returns {Promise<number>} the page's size, or 0 if the manager did not answer */
async function refresh() {
  const response = await fetch(location.href).catch(() => null);
  if (!response?.ok) return 0;
  const text = await response.text();
  const page = new DOMParser().parseFromString(text, "text/html");
  localise(page);
  for (const part of document.querySelectorAll("[data-live]")) {
    replace(part, page.getElementById(part.id));
  }
  return text.length;
}

/** @returns {Promise<void>} */
async function keepFresh() {
  const size = document.hidden ? 1 : await refresh().catch(() => 0);
  document.getElementById("offline")?.toggleAttribute("hidden", size > 0);
  setTimeout(keepFresh, Math.max(PERIOD_MS, size / BYTES_PER_MS));
}

localise(document);
if (document.querySelector("[data-live]")) setTimeout(keepFresh, PERIOD_MS);
