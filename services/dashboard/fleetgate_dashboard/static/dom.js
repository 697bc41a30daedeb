// Building the page. Text only ever becomes text nodes: nothing here parses HTML.

const FOCUSABLE = "a[href], button, input, select, [tabindex]";

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);

const whole = new WeakSet();

/** Mark an element that has state of its own, so that an update moves or replaces it but never edits it. */
export const keep = (element) => (whole.add(element), element);

/** An element. Attributes that begin with "on" are listeners; false and null leave an attribute or a child out. */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) keep(element).addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

const editable = (old, node) =>
  old instanceof HTMLElement && old.nodeName === node.nodeName && old.href === node.href && !whole.has(old) && !whole.has(node);

/** Change only what differs, so that a click, a selection or a scroll that is under way survives a live update. */
function patch(parent, nodes) {
  nodes.forEach((node, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(node);
    else if (old.isEqualNode(node)) return;
    else if (!editable(old, node)) old.replaceWith(node);
    else {
      for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of node.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      patch(old, [...node.childNodes]);
    }
  });
  while (parent.childNodes.length > nodes.length) parent.lastChild.remove();
}

/** Build a container's children and patch them in, keeping the focus where it was. */
export function fill(container, build) {
  // Before building, which may move elements that are in the container now.
  const focused = container.contains(document.activeElement) ? document.activeElement : null;
  const place = focused ? [...container.querySelectorAll(FOCUSABLE)].indexOf(focused) : -1;
  patch(container, present([build()]).map((child) => (child instanceof Node ? child : new Text(child))));
  if (focused && focused !== document.activeElement) {
    const all = [...container.querySelectorAll(FOCUSABLE)];
    const twin = focused.href && all.find((each) => each.href === focused.href);
    (focused.isConnected ? focused : twin || all[place])?.focus({ preventScroll: true });
  }
}

export const note = (...text) => h("p", { class: "note" }, text);
export const state = (...text) => h("p", { class: "state" }, text);
export const code = (text) => h("code", {}, text);
export const link = (href, ...text) => h("a", { href }, text);
export const row = (...children) => h("div", { class: "row" }, children);
export const badge = (tone, text, title) => h("span", { class: `badge ${tone}`, title }, text);
export const callout = (tone, ...text) => h("div", { class: `callout ${tone}` }, text);
export const bullets = (items) => h("ul", {}, items.map((item) => h("li", {}, item)));

/** A link that looks like a button; without an address it is greyed. */
export const button = (href, text, rel) => h(href ? "a" : "span", { class: "button", href, rel }, text);

export const tile = (title, figure, ...more) =>
  h("div", { class: "tile" }, h("dt", {}, title), h("dd", { class: "figure" }, figure), h("dd", { class: "note" }, more));

export const facts = (pairs) =>
  h("dl", { class: "facts" }, pairs.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));

/** A labelled menu of {value: text}. */
export function choice(label, options, value, onChange) {
  const entries = Object.entries(options).map(([key, text]) => h("option", { value: key, selected: key === value }, text));
  return h("label", {}, label, h("select", { onchange: (event) => onChange(event.target.value) }, entries));
}
