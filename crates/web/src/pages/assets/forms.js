// Makes a double click do a thing once.
//
// The second click may land on the same page, or on the next one, where the button under the pointer
// undoes the first. So no form is posted for a moment after another, on either page.

const QUIET_MS = 800;
const LAST_POST = "rota-last-post";

/** @returns {number} how long it is until a form may be posted */
function quietMs() {
  const since = Date.now() - Number(sessionStorage.getItem(LAST_POST));
  return since < 0 ? 0 : Math.max(0, QUIET_MS - since);
}

/** Shows that the buttons are resting. They are not disabled, which would take the focus from them. */
function rest() {
  const buttons = document.querySelectorAll("form[method=post] button");
  for (const button of buttons) button.setAttribute("aria-disabled", "true");
  setTimeout(() => {
    for (const button of buttons) button.removeAttribute("aria-disabled");
  }, quietMs());
}

export function guardForms() {
  if (quietMs() > 0) rest();
  document.addEventListener("click", (event) => {
    const isOnButton = event.target instanceof Element && event.target.closest("form button, a.button");
    if (isOnButton && event.detail > 1) event.preventDefault();
  });
  document.addEventListener("submit", (event) => {
    if (!(event.target instanceof Element) || event.target.getAttribute("method") !== "post") return;
    if (quietMs() > 0) {
      event.preventDefault();
      return;
    }
    sessionStorage.setItem(LAST_POST, String(Date.now()));
    rest();
  });
}
