// One fitted curve over difficulty, with the fit scenarios and the clients on it.

import { capital, fixed, rateWords, signed, weight } from "../format.js";
import { Chart, axis, colour, tip } from "./chart.js";

const COLUMNS = { sr: ["sr_lower", "e_s"], cr: ["cr_upper", "e_c"], v: ["v_upper", "e_v"] };
const MOST_LABELLED = 20;

export const curveLooks = () => ({
  curve: { name: "Fitted curve", color: colour("ink"), dash: [] },
  fit: { name: "Fit scenario", color: colour("grey"), symbol: "diamond", hollow: true },
  better: { name: "Client, at least as good as the curve", color: colour("blue"), symbol: "circle" },
  worse: { name: "Client, worse than the curve", color: colour("red"), symbol: "triangle" },
});

/** Flat beyond its knots. A straight line is clipped to [0, 1], which puts a corner where it leaves that range. */
function outline({ difficulties, values }, low, high) {
  const points = difficulties.map((d, i) => [d, values[i]]);
  const [[d0, v0], [d1, v1] = [d0, v0]] = points;
  for (const edge of points.length === 2 ? [0, 1] : []) {
    if ((v0 - edge) * (v1 - edge) < 0) points.push([d0 + ((edge - v0) / (v1 - v0)) * (d1 - d0), edge]);
  }
  const whole = [[low, values[0]], ...points.sort(([a], [b]) => a - b), [high, values.at(-1)]];
  return whole.map(([d, value]) => [d, Math.max(0, Math.min(1, value))]);
}

export class CurveChart extends Chart {
  curve(curve, fit, clients, { cap, capName, open }) {
    const [bound, residual] = COLUMNS[curve.rate];
    const looks = curveLooks();
    const byDifficulty = clients.toSorted((a, b) => a.d - b.d);
    const high = Math.max(1, byDifficulty.at(-1).d, ...curve.difficulties);
    const dots = byDifficulty.map((client, mark) => {
      const { color, symbol } = client[residual] * (curve.rate === "sr" ? -1 : 1) > 0 ? looks.worse : looks.better;
      return { value: [client.d, client[bound]], mark, symbol, itemStyle: { color, opacity: 0.85 } };
    });
    const describe = (client) =>
      tip(`Client ${client.client_id}`, [
        ["Difficulty", fixed(client.d)],
        [`${capital(rateWords(curve.rate))}, bound`, fixed(client[bound])],
        ["Curve", fixed(client[`expected_${curve.rate}`])],
        ["Residual", signed(client[residual])],
        ["Weight", weight(client.weight)],
      ]);
    const few = clients.length <= MOST_LABELLED;
    const capLabel = { position: "insideStartTop", formatter: `${capName} ${fixed(cap)}`, color: colour("ink") };
    const series = [
      {
        type: "scatter",
        z: 4,
        data: dots,
        symbolSize: few ? 9 : 6,
        label: { show: few, position: "top", distance: 2, color: colour("soft"), fontSize: 11, formatter: ({ dataIndex }) => `${byDifficulty[dataIndex].client_id}` },
        labelLayout: { hideOverlap: true },
        tooltip: { formatter: ({ dataIndex }) => describe(byDifficulty[dataIndex]) },
      },
      {
        type: "scatter",
        symbol: "diamond",
        symbolSize: 9,
        cursor: "default",
        itemStyle: { color: "transparent", borderColor: looks.fit.color },
        data: fit.map((point) => [point.d, point[bound]]),
        tooltip: { formatter: ({ dataIndex, value }) => tip(fit[dataIndex].scenario, [["Difficulty", fixed(value[0])], ["Bound", fixed(value[1])]]) },
      },
      {
        type: "line",
        silent: true,
        symbol: "none",
        data: outline(curve, Math.min(0, ...curve.difficulties), high),
        lineStyle: { color: looks.curve.color, width: 2 },
        markLine: { silent: true, symbol: "none", precision: 12, lineStyle: { color: colour("red") }, label: capLabel, data: cap == null ? [] : [{ yAxis: cap }] },
      },
    ];
    const option = { grid: { left: 36, top: 18 }, xAxis: axis("Difficulty (D)", { min: 0, max: high }), yAxis: axis("", { min: 0, max: 1 }), series };
    return this.set(option, {
      count: dots.length,
      show: (dataIndex) => this.showTip({ seriesIndex: 0, dataIndex }),
      open: (mark) => open(byDifficulty[mark].client_id),
    });
  }
}
