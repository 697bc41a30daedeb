// Servers on a circle, and an arrow for each model sent.

import { fixed } from "../format.js";
import { Chart, colour, legend, tip } from "./chart.js";

export class LinkGraph extends Chart {
  round(count, servers, links) {
    const present = new Map(servers.map((row) => [row.server, row]));
    const data = Array.from({ length: count }, (_, server) => ({
      name: String(server),
      x: Math.sin((2 * Math.PI * server) / count),
      y: -Math.cos((2 * Math.PI * server) / count),
      symbol: present.has(server) ? "circle" : "rect",
      itemStyle: { color: colour(present.has(server) ? "blue" : "grey") },
    }));
    const looks = {
      mixed: { name: "Mixed; wider for more weight", color: colour("blue"), dash: [] },
      lost: { name: "Lost or refused", color: colour("red"), dash: [5, 4] },
    };
    const edges = links.map((link) => {
      const { color, dash } = link.fate === "mixed" ? looks.mixed : looks.lost;
      const lineStyle = { color, type: dash.length ? dash : "solid", width: 1 + 4 * (link.weight ?? 0), opacity: 1, curveness: 0.12 };
      return { source: String(link.sender), target: String(link.receiver), link, lineStyle };
    });
    const formatter = ({ data: { link, name } }) =>
      link
        ? tip(`${link.sender} to ${link.receiver}`, [["Fate", link.fate], ["Weight", fixed(link.weight)], ["Chance", fixed(link.p)]])
        : tip(`Server ${name}`, [["Performance", present.has(+name) ? fixed(present.get(+name).performance) : "absent"]]);
    const series = {
      type: "graph",
      data,
      edges,
      top: 28,
      bottom: 28,
      left: 28,
      right: 28,
      preserveAspect: true,
      symbolSize: count > 20 ? 16 : 30,
      label: { show: true, color: colour("on-solid") },
      edgeSymbol: ["none", "arrow"],
      edgeSymbolSize: 11,
      emphasis: { disabled: true },
    };
    const absent = present.size < count ? [{ name: "Absent", color: colour("grey"), symbol: "rect" }] : [];
    return [legend([...Object.values(looks), ...absent]), this.set({ tooltip: { formatter }, series: [series] })];
  }
}
