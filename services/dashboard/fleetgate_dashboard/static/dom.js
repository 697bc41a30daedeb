// Building the page. Text only ever becomes text nodes: nothing here parses HTML.

const FOCUSABLE = "a[href], button, input, select, [tabindex]";

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);

/** An element. Attributes that begin with "on" are listeners; false and null leave an attribute or a child out. */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

/** Build and set a container's children. A live update leaves alone what is unchanged, and keeps focus and scroll. */
export function fill(container, build) {
  // Before building, which may move elements that are in the container now.
  const focused = container.contains(document.activeElement) ? document.activeElement : null;
  const place = focused ? [...container.querySelectorAll(FOCUSABLE)].indexOf(focused) : -1;
  const scrolled = [...container.querySelectorAll(".scroll, .rounds")].map((box) => [box.scrollLeft, box.scrollTop]);
  const nodes = present([build()]).map((child) => (child instanceof Node ? child : new Text(child)));
  const old = [...container.childNodes];
  if (old.length !== nodes.length) container.replaceChildren(...nodes);
  else nodes.forEach((node, i) => node.isEqualNode(old[i]) || container.replaceChild(node, old[i]));
  container.querySelectorAll(".scroll, .rounds").forEach((box, i) => scrolled[i] && box.scrollTo(...scrolled[i]));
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
