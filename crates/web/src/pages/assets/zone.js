// Tells the manager the browser's time zone, in which it shows and reads every time.

/** @returns {boolean} whether the manager did not know it when it drew this page */
export function announceZone() {
  const cookie = `rota-zone=${Intl.DateTimeFormat().resolvedOptions().timeZone}`;
  if (document.cookie.split("; ").includes(cookie)) return false;
  // biome-ignore lint/suspicious/noDocumentCookie: the Cookie Store API needs HTTPS.
  document.cookie = `${cookie}; path=/; samesite=lax`;
  return true;
}
