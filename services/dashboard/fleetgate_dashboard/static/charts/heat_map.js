// Clients against rounds. The cells are one picture, since tens of thousands of shapes are slow to draw.

import { h } from "../dom.js";
import { Chart, axis, tip } from "./chart.js";

const MOST_LABELS = 16;
// Orange, through white, to blue: it keeps its order under every common colour blindness.
const RAMP = [[140, 62, 0], [235, 155, 50], [247, 246, 242], [96, 170, 215], [0, 66, 115]];

/** For a level from -1 to 1. */
function shade(level) {
  const place = (Math.max(-1, Math.min(1, level)) + 1) * 2;
  const step = Math.min(Math.floor(place), RAMP.length - 2);
  return RAMP[step].map((from, i) => Math.round(from + (RAMP[step + 1][i] - from) * (place - step)));
}

export function ramp(low, high, ...remarks) {
  const bar = h("span", { class: "ramp" });
  bar.style.background = `linear-gradient(to right, ${RAMP.map((rgb) => `rgb(${rgb})`)})`;
  return h("div", { class: "legend" }, h("span", {}, low, bar, high), remarks.map((words) => words && h("span", {}, words)));
}

/** One pixel a cell, the first client at the top. */
function picture(rounds, order, level) {
  const image = new ImageData(rounds, order.length);
  order.forEach((client, y) => {
    for (let round = 0; round < rounds; round++) {
      const value = level(round, client);
      image.data.set(value == null ? [128, 128, 128, 255] : [...shade(value), 255], 4 * (y * rounds + round));
    }
  });
  const canvas = h("canvas", { width: rounds, height: order.length });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas.toDataURL();
}

export class HeatMap extends Chart {
  #cell = null;

  /** `level` and `describe` take a round and a client, as does `open`. `order` lists the clients from the top. */
  cells({ done, rounds, order, level, describe, open }) {
    Object.assign(this, { done, order, describe, open });
    const image = picture(done, order, level);
    const box = (api, round, y, width, height) => {
      const [across, down] = api.size([1, 1]);
      const [left, top] = api.coord([round, y]);
      return { x: left - across / 2, y: top - down / 2, width: across * width, height: down * height };
    };
    const scale = (name, data, more) => {
      const every = [1, 2, 5, 10, 20, 50].find((step) => data.length / step <= MOST_LABELS);
      const axisLabel = { interval: every ? every - 1 : "auto" };
      return axis(name, { type: "category", data, splitLine: { show: false }, axisLabel, ...more });
    };
    const cursor = { fill: "none", stroke: "#000", lineWidth: 2 };
    const option = {
      xAxis: scale("Round", Array.from({ length: rounds }, (_, round) => round)),
      yAxis: scale("Client", order, { inverse: true, nameGap: 32 }),
      tooltip: { triggerOn: "none" },
      series: [
        { type: "custom", data: [[0, 0]], renderItem: (_, api) => ({ type: "image", style: { image, ...box(api, 0, 0, done, order.length) } }) },
        {
          id: "cursor",
          type: "custom",
          data: [],
          z: 5,
          silent: true,
          renderItem: (_, api) => ({ type: "rect", shape: box(api, api.value(0), api.value(1), 1, 1), style: cursor }),
          tooltip: { formatter: () => tip(...this.describe(this.#cell[0], this.order[this.#cell[1]])) },
        },
      ],
    };
    this.element.classList.add("cells");
    return this.set(option, { count: 0 });
  }

  #point(round, y) {
    if (String(this.#cell) === String([round, y])) return;
    this.#cell = [round, y];
    this.echart.setOption({ series: [{ id: "cursor", data: [this.#cell] }] });
    const [left, top] = this.echart.convertToPixel("grid", this.#cell);
    const position = (_, __, ___, ____, { contentSize: [width] }) => [left > width + 40 ? left - width - 20 : left + 20, top - 30];
    this.showTip({ seriesIndex: 1, dataIndex: 0, position });
  }

  showAgain() {
    const cell = this.#cell;
    this.#cell = null;
    if (cell && this.element.matches(":hover, :focus")) this.#point(...cell);
  }

  #under({ offsetX, offsetY }) {
    if (!this.echart.containPixel("grid", [offsetX, offsetY])) return null;
    const [round, y] = this.echart.convertFromPixel("grid", [offsetX, offsetY]);
    return round < this.done && y < this.order.length ? [round, y] : null;
  }

  #leave() {
    this.#cell = null;
    this.echart?.setOption({ series: [{ id: "cursor", data: [] }] });
    this.echart?.dispatchAction({ type: "hideTip" });
  }

  listen() {
    // ECharts has no option for it, and SVG would keep the cells square.
    this.echart.on("rendered", () => this.element.querySelector("image")?.setAttribute("preserveAspectRatio", "none"));
    const surface = this.echart.getZr();
    surface.on("mousemove", (event) => (this.#under(event) ? this.#point(...this.#under(event)) : this.#cell && this.#leave()));
    surface.on("globalout", () => this.#leave());
    surface.on("click", (event) => this.#under(event) && this.#enter(this.#under(event)));
  }

  #enter([round, y]) {
    this.open(round, this.order[y]);
  }

  onKey(event) {
    const step = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    if (event.key === "Enter" && this.#cell) this.#enter(this.#cell);
    if (!step || event.altKey) return;
    event.preventDefault();
    const limits = [this.done - 1, this.order.length - 1];
    this.#point(...(this.#cell?.map((at, i) => Math.max(0, Math.min(at + step[i], limits[i]))) ?? [limits[0], 0]));
  }
}
