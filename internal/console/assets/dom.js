// Building and updating elements. Text only ever becomes text nodes, never markup.

/** @typedef {Node|string|false|0|null|undefined} Leaf */
/** @typedef {Leaf|(Leaf|(Leaf|Leaf[])[])[]} Child */
/** @typedef {Record<string, string|number|boolean|undefined|((event: Event) => void)>} Attributes */

/** @param {Child[]} children @returns {(Node|string)[]} */
const present = (children) => children.flat(4).filter((child) => child instanceof Node || typeof child === 'string');

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {Child[]} children */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') Object.assign(element, {[name]: value});
    else if (value !== false && value !== undefined) element.setAttribute(name, value === true ? '' : String(value));
  }
  element.append(...present(children));
  return element;
}

/** @template {keyof HTMLElementTagNameMap} T @param {T} tag @param {Attributes} [attributes] @param {...Child} children */
export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

/** @param {string} tag @param {Attributes} attributes @param {...Child} children */
export const svg = (tag, attributes, ...children) => fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);

/** @param {Element} target @param {...Child} children */
export const replace = (target, ...children) => target.replaceChildren(...present(children));

/**
 * Is replace for what changes while it is looked at: it touches only what differs, so that focus and
 * selected text survive. An element with a data-key is never reused for another key.
 * @param {Element} target
 * @param {...Child} children
 */
export function update(target, ...children) {
  const focused = document.activeElement, key = focused?.getAttribute('data-key');
  patch(target, h('div', {}, ...children));
  if (key && !focused?.isConnected) {
    const successor = target.querySelector(`[data-key="${CSS.escape(key)}"]`);
    if (successor instanceof HTMLElement) successor.focus({preventScroll: true});
  }
}

/** @param {Element} old @param {Element} fresh */
function patch(old, fresh) {
  const wanted = [...fresh.childNodes];
  while (old.childNodes.length > wanted.length) old.lastChild?.remove();
  wanted.forEach((next, i) => {
    const node = old.childNodes[i];
    if (!node) {
      old.append(next);
    } else if (node instanceof Element && next instanceof Element && node.tagName === next.tagName && node.getAttribute('data-key') === next.getAttribute('data-key')) {
      for (const name of node.getAttributeNames()) if (!next.hasAttribute(name)) node.removeAttribute(name);
      for (const {name, value} of next.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
      if (node instanceof HTMLElement && next instanceof HTMLElement) node.onclick = next.onclick;
      patch(node, next);
    } else if (!node.isEqualNode(next)) {
      node.replaceWith(next);
    }
  });
}
