// A run without a central model: performance, energy and links, by round.

import { peerPath } from "../api.js";
import { RoundChart, span } from "../charts/by_round.js";
import { LinkGraph } from "../charts/link_graph.js";
import { badge, callout, h, link, row, state, tile } from "../dom.js";
import { NONE, counted, fixed, listed, percent, signed, statusBadge } from "../format.js";
import { Table, csv, number, text } from "../table.js";
import { neighbours, progress, silenceWarning } from "./parts.js";

const FLAGS = {
  ABSENT: ["server absent", "A server did not report"],
  REJOINED: ["server back", "A server is back"],
  LINKS_KEPT: ["links kept", "The coordinator was away, so servers kept their last links and it learnt nothing"],
  LINK_LOST: ["link lost", "A link brought no model"],
  MODEL_REFUSED: ["model refused", "A neighbour's model was not finite, or misshapen, and was left out"],
  DIVERGED: ["update dropped", "A server's own update was not finite, and was dropped"],
  MODEL_RESET: ["model lost", "A server had lost its latest model"],
};
const flag = (name, [words, meaning] = [name, "A flag"]) => badge("warn", words, `${meaning} (${name})`);
const flags = (names) => row(names.map((name) => flag(name, FLAGS[name])));
const yesOrNo = (value) => (value == null ? NONE : value ? "yes" : "no");

function heading(run) {
  const mixing = run.aggregation === "dcmu" ? `weighted to favour a ${run.importance} loss (DCMU)` : "plain averaging";
  const budget = ["none", "all"].includes(run.links) ? "" : `, ${run.budget} a round${run.guard ? ", guarded" : ""}`;
  const uneven = Object.entries(run.heterogeneity).map(([name, value]) => `${name} ${fixed(value, 2)}`);
  const measure = run.task === "driving" ? "success" : "accuracy";
  return [
    h("h1", {}, run.name, statusBadge(run)),
    h("p", { class: "soft" }, `${counted(run.servers, "server")} on ${run.task} (${listed(uneven)}). Links: ${run.links === "utc" ? "learnt by the coordinator (UTC)" : run.links}${budget}. Mixing: ${mixing}.`),
    silenceWarning(run),
    run.reason && callout("warn", run.reason),
    h("dl", { class: "tiles" },
      tile("Rounds", `${run.rounds_done} of ${run.rounds}`, progress(run)),
      tile(`Latest ${measure}`, fixed(run.performance), `Worst server ${fixed(run.worst_performance)}`),
      tile(`Held-out ${measure}`, fixed(run.test), run.test == null ? "Measured in the last round" : `Worst server ${fixed(run.worst_test)}`),
      run.test_c_ind != null && tile("Held-out unsafe episodes (C_ind)", fixed(run.test_c_ind), `Worst server ${fixed(run.worst_test_c_ind)}`),
      tile("Energy", fixed(run.energy, 0), ["data", "compute", "links"].map((kind) => `${kind} ${fixed(run[`energy_${kind}`], 0)}`).join(", ")),
      tile("Connected", percent(run.connected_share), `Of the windows of ${counted(run.window, "round")}`),
    ),
  ];
}

export default async function showPeerRun(view, { round: chosen }) {
  const path = peerPath(view.run.key);
  const to = (round) => `${path}/rounds/${round}`;
  const shown = () => chosen ?? view.run.rounds_done - 1;
  view.locate(...(chosen == null ? [] : [[`Round ${chosen}`]]));
  if (chosen != null) await view.get(`${to(chosen)}/servers`, { limit: 1 }); // which says if there is no such round
  view.panel({ version: () => view.run, draw: () => heading(view.run) });

  function panel({ from, draw, ...frame }) {
    return view.panel({
      ...frame,
      version: () => view.run.rounds_done,
      load: () => view.run.rounds_done && Promise.all(from().map((table) => view.all(table))),
      draw: (tables) => (tables ? draw(...tables) : state("No round has finished yet.")),
    });
  }
  function lines(title, about, names, options) {
    const chart = new RoundChart(view, `${title}, by round`);
    const draw = (rows) => {
      const series = Object.entries(names).map(([key, name]) => ({ name, values: rows.map((each) => each[key]) }));
      return chart.lines(series, { rounds: span(view.run), open: (round) => view.go(to(round)), here: chosen, ...options });
    };
    panel({ title, about, span: 4, from: () => [`${path}/rounds`], draw });
  }
  lines("Performance", "What the coordinator learns from, if it chooses the links.", { performance: "Mean", worst_performance: "Worst server" }, { y: { scale: true } });
  lines("Energy", "Spent in each round, on a log scale.", { energy_compute: "Compute", energy_data: "Data", energy_links: "Links" }, { y: { type: "log" }, digits: 1 });
  lines("Connectivity", "Groups in which all reach all; 1 is connected.", { components: "In the round", window_components: "In the window" }, { y: { min: 0, minInterval: 1 }, digits: 0 });

  const graph = new LinkGraph(view, "The links of the round; the table beside it lists them", "tall");
  const ofRound = (table) => `${to(shown())}/${table}`;
  const graphPanel = panel({
    title: "Link graph",
    span: 4,
    from: () => [ofRound("servers"), ofRound("links")],
    draw(servers, links) {
      const [previous, next] = neighbours(view.run, shown(), to);
      return [row(previous, h("strong", {}, `Round ${shown()}`), next), graph.round(view.run.servers, servers, links)];
    },
  });
  if (chosen != null) view.subject = graphPanel;
  const ends = [number("From", "sender", 0), number("To", "receiver", 0)];
  const links = new Table("Links of the round", [
    ...ends, text("Fate", "fate"), number("Chance", "p"), text("Forced", "forced", (each) => yesOrNo(each.forced)),
    number("Energy", "energy", 1), number("Loss", "importance", 1), number("Kept by checks", "kept", 2), number("Weight", "weight"), number("Utility", "utility"),
  ]);
  const ledger = new Table("Servers of the round", [
    number("Server", "server", 0), number("Devices", "devices", 0), number("Samples", "samples", 0),
    number("Data", "energy_data", 1), number("Compute", "energy_compute", 1), number("Links in", "energy_links", 1),
    number("Own weight", "own_weight"), number("Performance", "performance"), number("Gain", "gain", 3, signed),
  ]);
  panel({
    title: "Ledger of the round",
    span: 8,
    from: () => [ofRound("servers"), ofRound("links")],
    draw: (servers, used) => [
      h("strong", {}, `Round ${shown()}`),
      ledger.show(servers),
      used.length ? links.show(used) : state("The round had no links."),
      row(csv(ofRound("servers"), "servers", {}, "Servers as CSV"), csv(ofRound("links"), "links", {}, "Links as CSV")),
    ],
  });

  const rounds = new Table("Rounds", [
    text("Round", "round", (each) => link(to(each.round), `Round ${each.round}`)), number("Performance", "performance"),
    number("Energy so far", "energy_so_far", 0), number("Links mixed", "links_mixed", 0),
    text("Connected", "window_connected", (each) => yesOrNo(each.window_connected)),
    text("Absent", null, (each) => each.absent.join(", ")), text("Flags", null, (each) => flags(each.flags)),
  ]);
  const use = new Table("Links over the run", [...ends, number("Mixed", "rounds_mixed", 0), number("Lost", "rounds_lost", 0), number("Latest chance", "p")]);
  for (const [table, name, span] of [[rounds, "rounds", 7], [use, "links", 5]]) {
    panel({ title: table.caption, span, tools: csv(`${path}/${name}`, name), from: () => [`${path}/${name}`], draw: (rows) => table.show(rows) });
  }
}
