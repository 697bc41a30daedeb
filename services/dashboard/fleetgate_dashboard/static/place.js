// The reader's place in a view, kept in the browser's history so that Back and a reload return to it.

export const recall = (name) => history.state?.[name];
export const remember = (name, value) => history.replaceState({ ...history.state, [name]: value }, "");

const CONTROLS = "main a[href], main select";
const nameOf = (control) => (control.labels?.[0]?.firstChild ?? control).textContent;
const boxes = () => [...document.querySelectorAll("main .scroll")];

export function place() {
  const focused = document.activeElement;
  return { y: scrollY, boxes: boxes().map((box) => box.scrollTop), focus: focused.matches(CONTROLS) && nameOf(focused) };
}

export function returnTo({ y, boxes: tops, focus }) {
  [...document.querySelectorAll(CONTROLS)].find((control) => nameOf(control) === focus)?.focus({ preventScroll: true });
  boxes().forEach((box, i) => (box.scrollTop = tops[i] ?? 0));
  scrollTo(0, y);
}
