// Unsafe events within one kind of block: along it, and across the carriageway.

import { fixed } from "../format.js";
import { Chart, axis, colour, look, tip } from "./chart.js";

const OBJECTS = ["vehicle", "road edge", "pedestrian", "cyclist"];
const EDGES = { 0: "left edge", 1: "right edge" };

export const objectLooks = () => OBJECTS.map((name, n) => ({ ...look(n), name, dash: null }));

export class RoadSpots extends Chart {
  spots(events, open) {
    const data = events.map(({ along, across, object, outcome }, mark) => {
      const { color, symbol } = look(OBJECTS.indexOf(object));
      const accident = outcome === "collision" || outcome === "offroad";
      return { value: [along, across], mark, symbol, itemStyle: { color: accident ? color : "transparent", borderColor: color, borderWidth: 1.5, opacity: 1 } };
    });
    const formatter = ({ dataIndex }) => {
      const event = events[dataIndex];
      return tip(`Episode ${event.episode}`, [["With", event.object], ["Speed", `${fixed(event.kmh, 0)} km/h`], ["Outcome", event.outcome]]);
    };
    const road = { silent: true, itemStyle: { color: colour("blue-wash") }, data: [[{ yAxis: 0 }, { yAxis: 1 }]] };
    const plain = { splitLine: { show: false }, axisLine: { show: false } };
    return this.set({
      grid: { left: 66, bottom: 22 },
      tooltip: { trigger: "item", formatter },
      xAxis: axis("", { ...plain, min: 0, max: 1, interval: 1, axisLabel: { formatter: (value) => (value ? "exit" : "entry") } }),
      yAxis: axis("", { ...plain, min: -0.25, max: 1.25, interval: 0.25, inverse: true, axisLabel: { formatter: (value) => EDGES[value] ?? "" } }),
      series: { type: "scatter", symbolSize: 9, data, markArea: road },
    }, {
      count: events.length,
      show: (i) => this.showTip({ seriesIndex: 0, dataIndex: i }),
      open: (i) => open(events[i].episode),
    });
  }
}
