// Makes an element like a fresh copy of it, by changing only what differs. So the focus, a selection,
// typed text and every scroll position stay as they are.

/** Attributes that the reader or a script sets, and that the manager knows nothing of. */
const LOCAL_ATTRIBUTES = ["open", "aria-disabled"];

/**
 * An element with `data-keep` looks after itself. `fresh` is used up.
 * @param {Element} old
 * @param {Element} fresh
 */
export function morph(old, fresh) {
  if (old.hasAttribute("data-keep")) return;
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && !LOCAL_ATTRIBUTES.includes(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}

/**
 * A child with an id is matched by that, and any other by its place.
 * @param {Element} old
 * @param {Element} fresh
 */
function morphChildren(old, fresh) {
  const wanted = new Set([...fresh.children].map(keyOf));
  /** @type {Map<string, Element>} */
  const byKey = new Map();
  for (const child of [...old.children]) {
    const key = keyOf(child);
    if (key && wanted.has(key)) byKey.set(key, child);
    else if (key) child.remove();
  }

  let next = old.firstChild;
  for (const model of [...fresh.childNodes]) {
    const key = keyOf(model);
    const isLikeNext = next && !keyOf(next) && next.nodeName === model.nodeName;
    const match = key ? byKey.get(key) : isLikeNext ? next : null;
    byKey.delete(key);
    if (!match) {
      old.insertBefore(model, next);
      continue;
    }
    bringForward(match, next);
    next = match.nextSibling;
    if (match instanceof Element && model instanceof Element) morph(match, model);
    else if (match instanceof Text && model instanceof Text) morphText(match, model);
  }
  while (next) {
    const stale = next;
    next = next.nextSibling;
    stale.remove();
  }
}

/**
 * Puts `node` where its earlier sibling `place` is. Moving an element takes the focus out of it, so
 * whichever side has the focus stays still.
 * @param {ChildNode} node
 * @param {ChildNode | null} place
 */
function bringForward(node, place) {
  const passed = [];
  for (let sibling = place; sibling && sibling !== node; sibling = sibling.nextSibling) {
    passed.push(sibling);
  }
  const kept = passed.filter(keyOf);
  for (const sibling of passed) if (!keyOf(sibling)) sibling.remove();
  if (node.contains(document.activeElement)) node.after(...kept);
  else kept[0]?.before(node);
}

/**
 * @param {Text} old
 * @param {Text} fresh
 */
function morphText(old, fresh) {
  if (old.data === fresh.data) return;
  if (fresh.data.startsWith(old.data)) old.appendData(fresh.data.slice(old.length));
  else old.data = fresh.data;
}

/**
 * @param {Node} node
 * @returns {string} empty if it has no id
 */
function keyOf(node) {
  const id = node instanceof Element && node.getAttribute("id");
  return id ? `${node.nodeName}#${id}` : "";
}
