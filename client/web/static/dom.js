// Building and updating the page. Strings only ever become text nodes or attribute values.

const SVG = "http://www.w3.org/2000/svg";

// `name` is a tag with classes, as in "div.card.wide".
export const h = (name, ...rest) => build((tag) => document.createElement(tag), name, rest);
export const svg = (name, ...rest) => build((tag) => document.createElementNS(SVG, tag), name, rest);

function build(create, name, rest) {
  const [tag, ...classes] = name.split(".");
  const element = create(tag);
  element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (value !== false && value != null) setAttribute(element, key, value);
  }
  element.append(...rest.flat(Infinity).filter((child) => child !== false && child != null && child !== ""));
  return element;
}

function setAttribute(element, key, value) {
  // The content security policy forbids the style attribute, but allows the property.
  if (key === "style") element.style.cssText = value;
  else element.setAttribute(key, value);
}

// Changes only what differs, so that focus, scrolling and selected text stay.
export function patchChildren(parent, wanted) {
  const wantedKeys = new Set(wanted.map(keyOf));
  const spare = Map.groupBy([...parent.childNodes], keyOf);
  for (const [key, nodes] of spare) if (!wantedKeys.has(key)) nodes.forEach((node) => node.remove());
  const kept = wanted.map((node) => patch(spare.get(keyOf(node))?.shift(), node));
  for (const nodes of spare.values()) nodes.forEach((node) => node.remove());
  const focused = document.activeElement;
  kept.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
  if (focused !== document.activeElement) focused?.focus({ preventScroll: true });
}

const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function patch(old, wanted) {
  if (!old) return wanted;
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data.length < wanted.data.length && wanted.data.startsWith(old.data)) {
      old.appendData(wanted.data.slice(old.data.length));
    } else if (old.data !== wanted.data) old.data = wanted.data;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    if (!wanted.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) !== value) setAttribute(old, name, value);
  }
  patchChildren(old, [...wanted.childNodes]);
  return old;
}
