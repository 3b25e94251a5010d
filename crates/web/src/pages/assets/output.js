// The pane that shows a stream of any size. It holds a few parts round the reader's place, fetches
// others as they scroll, and follows the end while they are there.

import { morph } from "./morph.js";

const POLL_MS = 1000;
const MOST_PARTS = 12;
/** A follower that is this many parts behind skips to the end. Scrolling up fetches what it passed. */
const MOST_PARTS_BEHIND = 3;
/** A part is fetched when the reader is within this many heights of the pane from it. */
const HEIGHTS_AHEAD = 2;
const BOTTOM_PIXELS = 4;

export class TaskOutput extends HTMLElement {
  #screen = /** @type {HTMLElement} */ (this.querySelector(".terminal"));
  #follow = /** @type {HTMLInputElement} */ (this.querySelector("[type=checkbox]"));
  #status = /** @type {HTMLElement} */ (this.querySelector("[role=status]"));
  /** The query of the part that is to replace all the others, if the reader has asked for one. */
  #jump = /** @type {string | null} */ (null);
  #partsBehind = 0;
  /** Where the pane was last seen or put. Any other position is the reader's doing. */
  #knownTop = 0;
  #wake = () => {};
  #isRunning = false;

  constructor() {
    super();
    this.#screen.addEventListener("scroll", () => this.#noticeScrolling());
    this.#follow.addEventListener("change", () => {
      if (this.#follow.checked) this.#jumpTo("");
    });
    for (const link of this.querySelectorAll("[data-jump]")) {
      link.addEventListener("click", (event) => {
        event.preventDefault();
        this.#jumpTo(link.getAttribute("data-jump") === "start" ? "from=0" : "");
      });
    }
  }

  async connectedCallback() {
    if (this.#isRunning) return;
    this.#isRunning = true;
    if (this.#follow.checked) this.#scrollTo(this.#screen.scrollHeight);
    while (this.isConnected) {
      const woken = new Promise((resolve) => {
        this.#wake = () => resolve(null);
        setTimeout(resolve, POLL_MS);
      });
      const mayWantMore = !document.hidden && (await this.#fetchOrExplain());
      if (!mayWantMore) await woken;
    }
    this.#isRunning = false;
  }

  /** @param {string} query */
  #jumpTo(query) {
    this.#jump = query;
    this.#follow.checked = query === "";
    this.#wake();
  }

  #noticeScrolling() {
    if (this.#screen.scrollTop === this.#knownTop) return;
    this.#knownTop = this.#screen.scrollTop;
    const isAtBottom = this.#pixelsBelow() < BOTTOM_PIXELS;
    if (!isAtBottom) this.#follow.checked = false;
    else if (this.#parts().at(-1)?.hasAttribute("data-last")) this.#follow.checked = true;
    if (!this.#follow.checked) this.#wake();
  }

  /** @returns {Promise<boolean>} */
  async #fetchOrExplain() {
    try {
      return await this.#fetchWhatIsWanted();
    } catch (error) {
      const isRefusal = error instanceof Error && !(error instanceof TypeError);
      this.#status.textContent = isRefusal ? error.message : "Not connected.";
      return false;
    }
  }

  /** @returns {Promise<boolean>} whether another part may be wanted at once */
  async #fetchWhatIsWanted() {
    const first = this.#parts()[0];
    const last = this.#parts().at(-1);
    if (!last || this.#jump !== null) return this.#replaceAll(this.#jump ?? "");

    if (first.dataset.from !== "0" && this.#screen.scrollTop < this.#reach()) return this.#addEarlier(first);
    if (last.hasAttribute("data-last") && last.hasAttribute("data-ended")) return false;
    if (!this.#follow.checked) return this.#pixelsBelow() < this.#reach() && this.#addLater(last);
    return this.#partsBehind < MOST_PARTS_BEHIND ? this.#addLater(last) : this.#replaceAll("");
  }

  /**
   * @param {string} query
   * @returns {Promise<boolean>}
   */
  async #replaceAll(query) {
    const part = await this.#fetchPart(query);
    if (this.#jump === query) this.#jump = null;
    this.#partsBehind = 0;
    this.#screen.replaceChildren(part);
    this.#scrollTo(query ? 0 : this.#screen.scrollHeight);
    return false;
  }

  /**
   * @param {HTMLElement} first
   * @returns {Promise<boolean>}
   */
  async #addEarlier(first) {
    const part = await this.#fetchPart(`to=${first.dataset.from}`);
    this.#keepingPlace(first, () => first.before(part));
    this.#dropFarParts();
    return true;
  }

  /**
   * The last part of a stream may still change, so it is fetched again until it is full.
   * @param {HTMLElement} last
   * @returns {Promise<boolean>}
   */
  async #addLater(last) {
    const isOpen = last.hasAttribute("data-last");
    const part = await this.#fetchPart(`from=${isOpen ? last.dataset.from : last.dataset.to}`);
    const isFull = !part.hasAttribute("data-last");
    this.#keepingPlace(last, () => {
      if (isOpen) morph(last, part);
      else last.after(part);
    });
    this.#dropFarParts();
    this.#partsBehind = isFull && this.#follow.checked ? this.#partsBehind + 1 : 0;
    return isFull;
  }

  /**
   * Makes a change, after which `anchor` is where it was, or the end is in view if that is followed.
   * @param {HTMLElement} anchor
   * @param {() => void} change
   */
  #keepingPlace(anchor, change) {
    this.#noticeScrolling();
    const distance = anchor.offsetTop - this.#screen.scrollTop;
    change();
    this.#scrollTo(this.#follow.checked ? this.#screen.scrollHeight : anchor.offsetTop - distance);
  }

  /**
   * @param {string} query
   * @returns {Promise<HTMLElement>}
   */
  async #fetchPart(query) {
    const address = this.dataset.parts ?? "";
    const response = await fetch(`${address}${address.includes("?") ? "&" : "?"}${query}`);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const part = page.querySelector(".part");
    if (!(part instanceof HTMLElement)) throw new Error(page.querySelector("[role=alert]")?.textContent ?? "");
    this.#status.textContent = "";
    return part;
  }

  /** Drops a part from either end, if there are too many and it is out of the reader's reach. */
  #dropFarParts() {
    const [first, ...others] = this.#parts();
    const last = others.at(-1);
    if (!last || others.length < MOST_PARTS) return;
    if (this.#screen.scrollTop - first.offsetHeight > this.#reach()) this.#keepingPlace(last, () => first.remove());
    else if (this.#pixelsBelow() - last.offsetHeight > this.#reach()) last.remove();
  }

  /** @returns {number} */
  #reach() {
    return HEIGHTS_AHEAD * this.#screen.clientHeight;
  }

  /** @param {number} top */
  #scrollTo(top) {
    if (top !== this.#screen.scrollTop) this.#screen.scrollTop = top;
    this.#knownTop = this.#screen.scrollTop;
  }

  /** @returns {number} */
  #pixelsBelow() {
    return this.#screen.scrollHeight - this.#screen.scrollTop - this.#screen.clientHeight;
  }

  /** @returns {HTMLElement[]} */
  #parts() {
    return /** @type {HTMLElement[]} */ ([...this.#screen.children]);
  }
}
