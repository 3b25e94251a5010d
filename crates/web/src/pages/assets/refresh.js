// Keeps an open page up to date, as often as the manager asks in `data-refresh-ms`.

import { morph } from "./morph.js";

const RETRY_MS = 3000;

/** @returns {Promise<string>} what keeps the page from being up to date, or nothing */
async function refresh() {
  const response = await fetch(location.href, { headers: { "Rota-Refresh": "1" } });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (response.status === 401) return "You are signed out. Run “rota web” for a new link.";
  if (!response.ok) return `Out of date: ${page.querySelector("[role=alert]")?.textContent}`;
  document.title = page.title;
  for (const part of document.querySelectorAll("#top, #main")) {
    const fresh = page.getElementById(part.id);
    if (fresh) morph(part, fresh);
  }
  return "";
}

/** @returns {Promise<void>} */
async function refreshAndGoOn() {
  if (document.hidden) {
    document.addEventListener("visibilitychange", refreshAndGoOn, { once: true });
    return;
  }
  const trouble = await refresh().catch(() => "Not connected. This page may be out of date.");
  const notice = document.getElementById("connection");
  if (notice && notice.textContent !== trouble) notice.textContent = trouble;
  goOn(trouble ? RETRY_MS : 0);
}

/** @param {number} leastMs */
function goOn(leastMs) {
  const periodMs = Number(document.getElementById("main")?.dataset.refreshMs);
  if (periodMs) setTimeout(refreshAndGoOn, Math.max(periodMs, leastMs));
}

/** @param {boolean} isStale whether the page is wrong already, as one drawn for another zone is */
export function keepFresh(isStale) {
  const canBeFetched = document.body.dataset.method === "GET" && document.getElementById("viewer");
  if (isStale && canBeFetched) refreshAndGoOn();
  else goOn(0);
}
