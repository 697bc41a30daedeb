// ECharts, in the page's colours, with the keyboard, and with tooltips and legends that are built from text nodes.

import { facts, h, keep } from "../dom.js";
import { tick } from "../format.js";
import * as echarts from "../vendor/echarts/echarts.esm.min.js";

const theme = getComputedStyle(document.documentElement);
export const colour = (name) => theme.getPropertyValue(`--${name}`).trim();

const HUES = ["blue", "red", "green", "orange", "pink", "sky", "grey"];
const DASHES = [[], [7, 3], [2, 3], [9, 3, 2, 3]];
const SYMBOLS = {
  circle: "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
  rect: "M-3.5-3.5h7v7h-7z",
  triangle: "M0-4.5L4.5 4h-9z",
  diamond: "M0-5L5 0L0 5L-5 0z",
};

/** The nth series' look. Neighbours differ in colour, dash and marker alike. */
export const look = (n) => ({
  color: colour(HUES[n % HUES.length]),
  dash: DASHES[n % DASHES.length],
  symbol: Object.keys(SYMBOLS)[n % 4],
});

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  element.append(...children.filter(Boolean));
  return element;
}

export const swatch = ({ color, dash, symbol, hollow, wash }) =>
  svg("svg", { viewBox: "-14 -6 28 12", width: 28, height: 12, "aria-hidden": true },
    wash && svg("path", { d: "M-14-6h28v12h-28z", fill: color, opacity: 0.2 }),
    dash && svg("path", { d: "M-14 0h28", stroke: color, "stroke-width": 2, "stroke-dasharray": dash.join(" ") }),
    symbol && svg("path", { d: SYMBOLS[symbol], stroke: color, fill: hollow ? "none" : color }),
  );

export const legend = (entries) =>
  keep(h("div", { class: "legend" }, entries.map((entry) => h("span", {}, swatch(entry), entry.name))));

/** A tooltip's content. Given a string, ECharts would parse it as HTML. */
export const tip = (title, pairs) => h("div", { class: "tip" }, h("strong", {}, title), facts(pairs));

export function axis(name, more = {}) {
  const line = { lineStyle: { color: colour("line") } };
  return {
    type: "value",
    name,
    nameLocation: "middle",
    nameGap: 24,
    nameTextStyle: { color: colour("soft") },
    axisLine: { onZero: false, ...line },
    axisTick: { show: false },
    splitLine: { lineStyle: { color: colour("grid") } },
    ...more,
    axisLabel: { color: colour("soft"), hideOverlap: true, formatter: more.type ? undefined : tick, ...more.axisLabel },
  };
}

export class Chart {
  #pending = null;
  #cursor = -1;
  #pointer = null;
  #sizes = new ResizeObserver(() => this.#resize());
  /** {count, show(i), open(i)}: the marks that the arrow keys walk through, and that Enter opens. */
  marks = null;

  constructor(view, label, size = "") {
    const attributes = { class: `chart ${size}`, role: "img", "aria-label": label };
    this.element = h("div", { ...attributes, onkeydown: (event) => this.onKey(event), onblur: () => this.#hideTip() });
    view.charts.push(this);
  }

  /** Returns the chart's element. It is drawn once that is on the page. */
  set(option, marks = null) {
    this.#pending = option;
    this.marks = marks;
    if (marks) this.element.tabIndex = 0;
    return this.element;
  }

  draw() {
    if (!this.#pending || !this.element.isConnected) return;
    if (!this.echart) {
      this.echart = echarts.init(this.element, null, { renderer: "svg" });
      this.listen();
      this.echart.getZr().on("mousemove", ({ offsetX: x, offsetY: y }) => (this.#pointer = { x, y }));
      this.#sizes.observe(this.element);
    }
    const tooltip = {
      confine: true,
      transitionDuration: 0,
      backgroundColor: colour("card"),
      borderColor: colour("line"),
      textStyle: { color: colour("ink") },
      ...this.#pending.tooltip,
    };
    const grid = { left: 48, right: 14, top: 12, bottom: 40, ...this.#pending.grid };
    const textStyle = { fontFamily: getComputedStyle(this.element).fontFamily };
    this.echart.setOption({ animation: false, textStyle, ...this.#pending, tooltip, grid }, true);
    this.#pending = null;
    this.showAgain();
  }

  /** New data would otherwise take away the tooltip that is being read. */
  showAgain() {
    if (this.#pointer && this.element.matches(":hover")) this.showTip(this.#pointer);
    else if (this.#cursor >= 0 && document.activeElement === this.element) this.marks.show(this.#cursor);
  }

  listen() {
    this.echart.on("click", ({ data }) => data?.mark != null && this.marks?.open?.(data.mark));
  }

  showTip(where) {
    this.echart.dispatchAction({ type: "showTip", ...where });
  }

  #hideTip() {
    this.echart?.dispatchAction({ type: "hideTip" });
  }

  onKey(event) {
    const last = (this.marks?.count ?? 0) - 1;
    const to = { ArrowLeft: this.#cursor - 1, ArrowRight: this.#cursor + 1, Home: 0, End: last }[event.key];
    if (event.key === "Enter" && this.#cursor >= 0) this.marks.open?.(Math.min(this.#cursor, last));
    if (to == null || last < 0 || event.altKey) return;
    event.preventDefault();
    this.marks.show((this.#cursor = Math.max(0, Math.min(to, last))));
  }

  #resize() {
    const width = this.element.clientWidth;
    if (width && width !== this.echart.getWidth()) this.echart.resize();
  }

  dispose() {
    this.#sizes.disconnect();
    this.echart?.dispose();
    this.echart = this.#pending = null;
  }
}
