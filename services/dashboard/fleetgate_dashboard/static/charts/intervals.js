// One condition of the acceptance test: each candidate's mean and one-sided bound, against the margin.

import { CANDIDATES, digitsApart, fixed, gap, signed } from "../format.js";
import { Chart, axis, colour, tip } from "./chart.js";

export const digitsFor = (condition) => (condition === "reward" ? 2 : 3);

export class Intervals extends Chart {
  tests(tests) {
    const [{ condition, margin }] = tests;
    const digits = digitsApart(tests.map((test) => test.bound), margin, digitsFor(condition));
    const values = [0, margin, ...tests.flatMap((test) => [test.mean, test.bound])];
    const room = 0.2 * (Math.max(...values) - Math.min(...values)) || 0.01;
    const [min, max] = [Math.min(...values) - room, Math.max(...values) + room];
    const renderItem = ({ dataIndex }, api) => {
      const { mean, bound, passed } = tests[dataIndex];
      const [[from, y], [to]] = [api.coord([mean, dataIndex]), api.coord([bound, dataIndex])];
      const color = colour(passed ? "blue" : "red");
      const style = { stroke: color, lineWidth: 3 };
      const words = { text: signed(bound, digits), x: to, y: y - 15, align: "center", verticalAlign: "middle" };
      return {
        type: "group",
        children: [
          { type: "line", shape: { x1: from, y1: y, x2: to, y2: y }, style },
          { type: "line", shape: { x1: to, y1: y - 7, x2: to, y2: y + 7 }, style },
          { type: "circle", shape: { cx: from, cy: y, r: 5 }, style: { ...style, lineWidth: 2, fill: passed ? color : colour("card") } },
          { type: "text", style: { ...words, fill: colour("ink"), stroke: colour("card"), lineWidth: 3 } },
        ],
      };
    };
    const rule = (xAxis, color, type, label) => ({ xAxis, lineStyle: { color: colour(color), type, width: 1.5 }, label });
    const marginLabel = { position: "start", formatter: `margin ${signed(margin, digits)}`, color: colour("ink") };
    const formatter = ({ dataIndex }) => {
      const test = tests[dataIndex];
      const figures = [["Mean", signed(test.mean, 4)], ["Standard error", fixed(test.se, 4)], ["Bound", signed(test.bound, Math.max(digits, 4))]];
      if (!test.passed) figures.push(["Beyond the margin by", gap(test.shortfall, 4)]);
      return tip(`The ${CANDIDATES[test.candidate]} ${test.passed ? "passes" : "fails"}`, figures);
    };
    const names = tests.map((test) => `${test.passed ? "✓" : "✗"} ${CANDIDATES[test.candidate]}`);
    const option = {
      grid: { left: 92, top: 22, bottom: 26 },
      xAxis: axis("", { min, max, splitNumber: 4, splitLine: { show: false }, axisLabel: { showMinLabel: false, showMaxLabel: false } }),
      yAxis: axis("", { type: "category", inverse: true, data: names, axisLabel: { color: colour("ink"), width: 82, overflow: "break", lineHeight: 15, interval: 0 } }),
      tooltip: { formatter },
      series: {
        type: "custom",
        z: 6,
        renderItem,
        data: tests.map((test, place) => [test.mean, place]),
        markLine: {
          silent: true,
          symbol: "none",
          precision: 12,
          data: [rule(0, "grey", "dotted", { show: false }), rule(margin, "red", "solid", marginLabel)],
        },
        markArea: {
          silent: true,
          itemStyle: { color: colour("red"), opacity: 0.14 },
          data: [[{ xAxis: margin }, { xAxis: condition === "reward" ? min : max }]],
        },
      },
    };
    return this.set(option, { count: tests.length, show: (dataIndex) => this.showTip({ seriesIndex: 0, dataIndex }) });
  }
}
