// Labelled horizontal bars, each from one value to another.

import { Chart, axis, colour } from "./chart.js";

export class Bars extends Chart {
  /** Each bar is {name, from, to, text, total?}. With `joined`, a line leads from each bar's end to the next. */
  bars(bars, { name, left, joined = false }) {
    const values = bars.flatMap((bar) => [bar.from, bar.to]);
    const [least, most] = [Math.min(0, ...values), Math.max(0, ...values)];
    const room = most - least || 0.01;
    const renderItem = ({ dataIndex }, api) => {
      const bar = bars[dataIndex];
      const [[from, y], [to]] = [api.coord([bar.from, dataIndex]), api.coord([bar.to, dataIndex])];
      const fill = colour(bar.total ? "ink" : bar.to < bar.from ? "red" : "blue");
      const step = api.size([0, 1])[1];
      const children = [
        { type: "rect", shape: { x: Math.min(from, to), y: y - 8, width: Math.max(Math.abs(to - from), 1), height: 16 }, style: { fill } },
        { type: "text", style: { text: bar.text, x: Math.max(from, to) + 6, y, verticalAlign: "middle", fill: colour("ink") } },
      ];
      if (joined && dataIndex < bars.length - 1) {
        children.push({ type: "line", shape: { x1: to, y1: y, x2: to, y2: y + step }, style: { stroke: colour("grey") } });
      }
      return { type: "group", children };
    };
    const ends = { showMinLabel: false, showMaxLabel: false };
    return this.set({
      grid: { left, top: 4 },
      xAxis: axis(name, { min: least - 0.05 * room, max: most + 0.25 * room, splitNumber: 4, axisLabel: ends }),
      yAxis: axis("", { type: "category", inverse: true, data: bars.map((bar) => bar.name), axisLabel: { color: colour("ink"), interval: 0 } }),
      series: { type: "custom", silent: true, renderItem, data: bars.map((bar, place) => [bar.to, place]) },
    });
  }
}
