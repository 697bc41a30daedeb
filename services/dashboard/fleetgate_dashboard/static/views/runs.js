// Every run, and several of them on one chart.

import { peerPath, runPath } from "../api.js";
import { RoundChart } from "../charts/by_round.js";
import { badge, choice, code, h, link, note, state } from "../dom.js";
import { NONE, listed, moment, statusBadge } from "../format.js";
import { Table, csv, number, pager, prose, text } from "../table.js";
import { healthWords, progress, timeLeft } from "./parts.js";
import { always } from "../view.js";

const PAGE = 20;
const CHARTED_AT_FIRST = 6;
const METRICS = {
  c_ind: "C_ind, published model",
  sr: "SR, published model",
  cr: "CR, published model",
  reward: "Reward, published model",
  clients_sr: "SR, mean of the clients",
  clients_cr: "CR, mean of the clients",
  clients_v: "V, mean of the clients",
  k_eff: "exp(H)",
  c_max: "c_max",
  beta_work: "beta",
};
const PAGES = { federation: runPath, peer: peerPath };
const GROUPS = { run: "each run", arm: "each arm: mean and range" };

function healthBadge(run) {
  if (run.health === "healthy") return badge("good", "✓ healthy");
  if (run.health === "unhealthy") return badge("warn", "! unhealthy", `Outside the limit on ${listed(run.health_breached)}`);
  return run.health ? h("span", { class: "soft" }, healthWords(run)) : NONE;
}

function asLines(rows) {
  return [...Map.groupBy(rows, (point) => point.series)].map(([name, points]) => {
    const line = { name, values: [] };
    for (const point of points) {
      line.values[point.round] = point.mean;
      if (point.runs > 1) (line.range ??= [])[point.round] = [point.lowest, point.highest];
    }
    return line;
  });
}

/** A ticked run may since have been deleted or damaged, and then has no box to untick. */
async function compare(view, parameters, gone = []) {
  try {
    return { parameters, gone, rows: parameters.run.length ? await view.all("/comparison", parameters) : [] };
  } catch (error) {
    if (gone.length || !["not-found", "unreadable"].includes(error.kind)) throw error;
    const answers = await Promise.allSettled(parameters.run.map((key) => view.get(runPath(key))));
    gone = parameters.run.filter((_, i) => answers[i].status === "rejected");
    if (!gone.length) throw error;
    return compare(view, { ...parameters, run: parameters.run.filter((key) => !gone.includes(key)) }, gone);
  }
}

export default function showRuns(view) {
  const offset = () => Math.min(Math.max(parseInt(view.search.get("offset")) || 0, 0), 2 ** 31);
  const words = () => (view.search.get("q") ?? "").slice(0, 200);
  const listing = () => view.get("/runs", { q: words(), every_kind: true, offset: offset(), limit: PAGE });
  let shown = [];
  // An empty `run` stands for a choice of none.
  const charted = () =>
    view.search.has("run")
      ? view.search.getAll("run").filter(Boolean)
      : shown.filter((run) => run.rounds_done && run.kind === "federation").slice(0, CHARTED_AT_FIRST).map((run) => run.key);

  function tickBox(run) {
    const onchange = ({ target }) => {
      const keys = [...charted().filter((key) => key !== run.key), ...(target.checked ? [run.key] : [])];
      view.choose("run", keys.length ? keys : "");
    };
    const attributes = { type: "checkbox", "aria-label": `Chart ${run.name}`, checked: charted().includes(run.key), onchange };
    return run.status !== "unreadable" && run.kind === "federation" && h("input", attributes);
  }
  const table = new Table("Runs", [
    text("Chart", null, tickBox),
    prose("Run", null, (run) => [PAGES[run.kind] ? link(PAGES[run.kind](run.key), run.name) : run.name, run.reason && note(run.reason)]),
    text("Status", null, (run) => statusBadge(run.status)),
    text("Rounds", null, (run) => (run.rounds ? [`${run.rounds_done} of ${run.rounds}`, progress(run)] : NONE)),
    text("Time left", null, timeLeft),
    text("Health", null, healthBadge),
    text("A / F / R", null, (run) => (run.accepts == null ? NONE : `${run.accepts} / ${run.fallbacks} / ${run.reverts}`)),
    text("Arm", "arm"),
    number("K", "clients", 0),
    text("Seed", "seed"),
    text("Engine", "engine"),
    number("SR", "sr", 2),
    number("C_ind", "c_ind", 2),
    text("Created", null, (run) => moment(run.created)),
  ], { sorts: false, tall: true });

  const oninput = ({ target }) => {
    view.search.delete("offset");
    view.choose("q", target.value || null);
  };
  const download = h("span", { class: "row" });
  view.panel({ draw: () => h("h1", {}, "Runs") });
  view.panel({
    title: "All runs",
    about: "A / F / R counts the rounds labelled ACCEPT, FALLBACK and REVERT. SR and C_ind are the latest published model's.",
    tools: [h("label", {}, "Find", h("input", { type: "search", maxlength: 200, value: words(), oninput })), download],
    version: always,
    load: listing,
    draw(page) {
      shown = page.items;
      if (download.dataset.words !== words()) download.replaceChildren(csv("/runs", "runs", { q: words() || null, every_kind: true }));
      download.dataset.words = words();
      if (page.total) return [table.show(shown), pager(offset(), PAGE, page.total, (to) => view.choose("offset", to || null))];
      if (words()) return state("No run has those words in its name or id.");
      return state("There are no runs here yet. Start one with ", code("fleetgate run --preset quick"), ", and it will appear.");
    },
  });

  const chart = new RoundChart(view, "The chosen runs, by round", "tall");
  const asked = () => ({ run: charted(), metric: view.option("metric", METRICS), by: view.option("by", GROUPS) });
  let last = {};
  view.panel({
    title: "Compare",
    about: "Tick runs above. An arm pools only runs that differ in their seed alone. A published model is measured on its round's acceptance episodes, which also chose it: that is no final test.",
    tools: [
      choice("Show", METRICS, asked().metric, (metric) => view.choose("metric", metric)),
      choice("A line for", GROUPS, asked().by, (by) => view.choose("by", by)),
    ],
    version: always,
    async load() {
      shown = (await listing()).items;
      // A ticked run on another page may have moved on unseen.
      const done = charted().map((key) => shown.find((run) => run.key === key)?.rounds_done ?? Math.floor(Date.now() / 2e4));
      const version = JSON.stringify([asked(), done]);
      if (version === last.version) return last;
      return (last = { version, ...(await compare(view, asked())) });
    },
    draw(data) {
      if (!data.parameters.run.length) return state("No run with a finished round is ticked.");
      if (!data.rows.length) return state("The ticked runs have no such value. An arm without ServerOps has only its clients' rates.");
      const lines = asLines(data.rows);
      const rounds = Math.max(...lines.map((line) => line.values.length));
      const missing = data.parameters.by === "run" && data.parameters.run.length - lines.length;
      data.drawn ??= chart.lines(lines, { rounds, y: { scale: true } });
      return [
        data.drawn,
        h("div", { class: "row apart" },
          note(
            missing > 0 && `Not drawn, for want of this value: ${missing} of the ticked runs. `,
            data.gone.length > 0 && `Gone or unreadable: ${listed(data.gone)}.`,
          ),
          csv("/comparison", "the comparison", data.parameters),
        ),
      ];
    },
  });
}
