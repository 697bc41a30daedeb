// Lines over a run's rounds.

import { counted, fixed } from "../format.js";
import { Chart, axis, colour, legend, look, swatch, tip } from "./chart.js";

const MARKERS = 25;
const FEWEST_ROUNDS = 10;

/** How many rounds an axis shows: those that are done, and room for more at the start. */
export const span = (run) => Math.max(run.rounds_done, Math.min(run.rounds, FEWEST_ROUNDS));
export const guide = (name, values) => ({ name, values, color: colour("grey"), dash: [2, 3], symbol: null });

/** A filled area between two lines, each of [round, value]. */
function band(points, color) {
  const outline = [...points.map(([x, low]) => [x, low]), ...points.map(([x, , high]) => [x, high]).reverse()];
  return {
    type: "custom",
    silent: true,
    clip: true,
    data: points,
    encode: { x: 0, y: [1, 2] },
    renderItem: ({ dataIndexInside }, api) =>
      dataIndexInside ? null : { type: "polygon", shape: { points: outline.map(api.coord) }, style: { fill: color, opacity: 0.16 } },
  };
}

function seedCount(seeds) {
  if (!seeds) return "";
  const [fewest, most] = [Math.min, Math.max].map((extreme) => extreme(...seeds.filter(Boolean)));
  return `, ${fewest < most ? `${fewest} to ` : ""}${counted(most, "seed")}`;
}

export class RoundChart extends Chart {
  /**
   * Each line is {name, values, range?, seeds?}: values by round, null in a gap, [low, high] by round, and how many
   * seeds each value is the mean of. Any of a look's keys overrides its own. Returns the chart and its legend.
   */
  lines(given, { rounds, y = {}, digits = 3, open, here }) {
    const lines = given.map((line, n) => ({ ...look(n), ...line }));
    const count = Math.max(...lines.map((line) => line.values.length));
    const every = Math.ceil(Math.max(rounds, count) / MARKERS);
    const series = lines.map(({ values, color, dash, symbol }) => ({
      type: "line",
      data: Array.from({ length: count }, (_, round) => [round, values[round] ?? null]),
      symbol: symbol ?? "none",
      symbolSize: ([round]) => (round % every && values[round - 1] != null && values[round + 1] != null ? 0 : 6),
      itemStyle: { color },
      lineStyle: { width: 2, type: dash.length ? dash : "solid" },
      emphasis: { disabled: true },
    }));
    if (here != null) series[0].markLine = { silent: true, symbol: "none", label: { show: false }, data: [{ xAxis: here }] };
    for (const { range, color } of lines.filter((line) => line.range)) {
      series.push(band(range.flatMap((ends, round) => (ends ? [[round, ...ends]] : [])), color));
    }
    const reading = (line, round) => {
      const ends = line.range?.[round];
      const seeds = line.seeds?.[round] ? `, ${counted(line.seeds[round], "seed")}` : "";
      return fixed(line.values[round], digits) + (ends ? ` (${ends.map((end) => fixed(end, digits)).join(" to ")})` : "") + seeds;
    };
    const formatter = ([{ axisValue: round }]) =>
      tip(`Round ${round}`, lines.map((line) => [[swatch(line), " ", line.name.slice(-32)], reading(line, round)]));
    const option = {
      xAxis: axis("Round", { min: 0, max: Math.max(rounds - 1, 1), minInterval: 1, splitLine: { show: false } }),
      yAxis: axis("", { splitNumber: 4, ...y }),
      tooltip: { trigger: "axis", formatter },
      series,
    };
    const marks = { count, open, show: (dataIndex) => this.showTip({ x: this.echart.convertToPixel({ xAxisIndex: 0 }, dataIndex), y: 40 }) };
    return [legend(lines.map((line) => ({ ...line, name: line.name + seedCount(line.seeds) }))), this.set(option, marks)];
  }

  listen() {
    this.echart.getZr().on("click", ({ offsetX, offsetY }) => {
      const round = Math.round(this.echart.convertFromPixel({ xAxisIndex: 0 }, offsetX));
      if (this.echart.containPixel("grid", [offsetX, offsetY]) && round < this.marks.count) this.marks.open?.(round);
    });
  }
}
