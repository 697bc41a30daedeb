// Every run, and several of them on one chart.

import { peerPath, runPath } from "../api.js";
import { RoundChart } from "../charts/by_round.js";
import { badge, bullets, choice, code, h, link, note, row, state } from "../dom.js";
import { NONE, SGDA, armName, capital, counted, listed, markWords, moment, rateWithId, statusBadge } from "../format.js";
import { Table, csv, number, ofRate, pager, phrase, prose, text, withId } from "../table.js";
import { auditWords, breachWords, findingPlace, healthWords, progress, timeLeft } from "./parts.js";
import { suspectBadge } from "./trust.js";
import { always } from "../view.js";

const PAGE = 20;
const CHARTED_AT_FIRST = 6;
const MOST_CHARTED = 100;
const metrics = () => ({
  clients_sr: `${rateWithId("sr")}, clients' mean`, // the default, since every arm has it
  clients_cr: `${rateWithId("cr")}, clients' mean`,
  clients_v: `${rateWithId("v")}, clients' mean`,
  c_ind: `${rateWithId("c_ind")}, working model`,
  sr: `${rateWithId("sr")}, working model`,
  cr: `${rateWithId("cr")}, working model`,
  reward: "Reward, working model",
  k_eff: "Effective clients (exp(H))",
  c_max: "Collision cap (c_max)",
  beta_work: "Sharpness (beta)",
});
const PAGES = { federation: runPath, peer: peerPath };
const GROUPS = { run: "each run", arm: "each arm: mean and range" };

function healthBadge(run) {
  if (run.health === "healthy") return badge("good", "✓ healthy");
  if (run.health === "unhealthy") return badge("warn", "! unhealthy", breachWords(run));
  return run.health ? h("span", { class: "soft" }, healthWords(run)) : NONE;
}

const marks = ({ faults, suspects }) => [
  faults && [" ", badge("warn", "has faults", faults)],
  suspects.length > 0 && [" ", suspectBadge(counted(suspects.length, "suspect"))],
];

const remaining = (run) => (run.seconds_left == null ? run.stalled_seconds && timeLeft(run) : `${timeLeft(run)} left`);

function auditCell(run) {
  const tone = { passed: "good", failed: "bad", outdated: "warn", incomplete: "warn" }[run.audit_verdict];
  if (!tone) return h("span", { class: "soft" }, auditWords(run));
  return [badge(tone, auditWords(run)), note(findingPlace(run.audit_round, run.audit_client))];
}

function asLines({ rows, runs, parameters: { by } }) {
  return [...Map.groupBy(rows, (point) => point.series)].map(([series, points]) => {
    const name = runs.find((run) => run.series === series)?.series_words ?? series;
    const line = { name, values: [], seeds: by === "arm" ? [] : null };
    for (const point of points) {
      line.values[point.round] = point.mean;
      if (line.seeds) line.seeds[point.round] = point.runs;
      if (point.runs > 1) (line.range ??= [])[point.round] = [point.lowest, point.highest];
    }
    return line;
  });
}

/** A ticked run may since have been deleted or damaged, and then has no box to untick. */
async function compare(view, parameters, gone = []) {
  try {
    const [rows, runs] = await Promise.all(["/comparison", "/comparison/runs"].map((path) => (parameters.run.length ? view.all(path, parameters) : [])));
    return { parameters, gone, rows, runs };
  } catch (error) {
    if (gone.length || !["not-found", "unreadable"].includes(error.kind)) throw error;
    const answers = await Promise.allSettled(parameters.run.map((key) => view.get(runPath(key), { audit: false })));
    gone = parameters.run.filter((_, i) => answers[i].status === "rejected");
    if (!gone.length) throw error;
    return compare(view, { ...parameters, run: parameters.run.filter((key) => !gone.includes(key)) }, gone);
  }
}

/** Every run that a line lacks, or that has faults, by name. `tick` adds runs to the chart. */
function omissions({ runs, gone, parameters }, tick) {
  const having = (use) => runs.filter((run) => run.use === use);
  const said = (words, some, ...more) => some.length > 0 && [`${words}: ${listed(some.map((run) => run.name))}.`, more];
  const unticked = [...Map.groupBy(having("not chosen"), (run) => run.series_words)].map(([series, some]) =>
    said(`${series} lacks seeds that are not ticked`, some, " ",
      h("button", { "data-runs": some.map((run) => run.key), onclick: () => tick(some.map((run) => run.key)) }, `Add to ${series}`),
    ),
  );
  const longest = (series) => Math.max(...having("drawn").filter((run) => run.series === series).map((run) => run.rounds));
  const short = having("drawn").filter((run) => parameters.by === "arm" && run.rounds < longest(run.series));
  const lines = [
    said("With faults, on purpose", having("drawn").filter((run) => run.has_faults)),
    ...unticked,
    said("Missing from later rounds", short.map((run) => ({ name: `${run.name} (${counted(run.rounds, "round")})` }))),
    said("Left out, since a seed counts once", having("same seed")),
    said("Not drawn, for want of this value", having("no value")),
    said("Gone or unreadable", gone.map((name) => ({ name }))),
  ].filter(Boolean);
  return lines.length > 0 && h("div", { class: "callout warn" }, bullets(lines));
}

export default function showRuns(view) {
  const offset = () => Math.min(Math.max(parseInt(view.search.get("offset")) || 0, 0), 2 ** 31);
  const words = () => (view.search.get("q") ?? "").slice(0, 200);
  const page = () => ({ q: words(), every_kind: true, offset: offset(), limit: PAGE });
  const listing = () => view.get("/runs", page());
  const audited = (run) => view.latest("/runs", { ...page(), audit: true })?.items.find((each) => each.key === run.key && each.created === run.created);
  let shown = [];
  // An empty `run` stands for a choice of none.
  const charted = () =>
    view.search.has("run")
      ? view.search.getAll("run").filter(Boolean)
      : shown.filter((run) => run.rounds_done && run.kind === "federation").slice(0, view.option("by", GROUPS) === "arm" ? PAGE : CHARTED_AT_FIRST).map((run) => run.key);

  function tickBox(run) {
    const onchange = ({ target }) => {
      const keys = [...charted().filter((key) => key !== run.key), ...(target.checked ? [run.key] : [])];
      view.choose("run", keys.length ? keys : "");
    };
    const attributes = { type: "checkbox", "aria-label": `Chart ${run.name}`, checked: charted().includes(run.key), onchange };
    return run.status !== "unreadable" && run.kind === "federation" && h("input", attributes);
  }
  const table = new Table("Runs", [
    prose("Run", null, (run) => h("div", { class: "named" },
      tickBox(run) || h("span"),
      h("div", {}, PAGES[run.kind] ? link(PAGES[run.kind](run.key), run.name) : run.name, marks(run), run.reason && note(run.reason)),
    )),
    text("Status", null, (run) => [statusBadge(run), run.status === "running" && note(remaining(run))]),
    text("Rounds", null, (run) => (run.rounds ? [`${run.rounds_done} of ${run.rounds}`, progress(run)] : NONE)),
    text("Health", null, healthBadge),
    text("Audit", null, (run) => (run.kind === "federation" && run.run_id ? auditCell(audited(run) ?? run) : NONE)),
    text(capital(["ACCEPT", "FALLBACK", "REVERT"].map(markWords).join(" / ")), null, (run) => (run.accepts == null ? NONE : `${run.accepts} / ${run.fallbacks} / ${run.reverts}`)),
    phrase("Arm", null, (run) => armName(run) ?? NONE),
    withId("K", number("Clients", "clients", 0)),
    text("Seed", "seed"),
    phrase("Engine", "engine"),
    ofRate("sr", number, "sr", 2),
    ofRate("c_ind", number, "c_ind", 2),
    phrase("Created", null, (run) => moment(run.created)),
  ], { sorts: false, tall: true });

  const oninput = ({ target }) => {
    view.search.delete("offset");
    view.choose("q", target.value || null);
  };
  const download = h("span", { class: "row" });
  view.panel({ draw: () => h("h1", {}, "Runs") });
  view.panel({
    title: "All runs",
    about: `An arm is a variant of ${SGDA}, or a baseline. Only arms with an acceptance test count their rounds' labels, and have the latest working model's shares of success and of unsafe episodes.`,
    tools: [h("label", {}, "Find", h("input", { type: "search", maxlength: 200, value: words(), oninput })), download],
    version: always,
    load: listing,
    draw({ items, total }) {
      shown = items;
      if (!items.length && offset()) view.choose("offset", null);
      if (download.dataset.words !== words()) download.replaceChildren(csv("/runs", "runs", { q: words() || null, every_kind: true, audit: true }));
      download.dataset.words = words();
      if (total) return [table.show(shown), pager(offset(), PAGE, total, (to) => view.choose("offset", to || null))];
      if (words()) return state("No run has those words in its name, id or arm.");
      return state("There are no runs here yet. Start one with ", code("fleetgate run --preset quick"), ", and it will appear.");
    },
  });

  const chart = new RoundChart(view, "The chosen runs, by round", "tall");
  const asked = () => ({ run: charted(), metric: view.option("metric", metrics()), by: view.option("by", GROUPS) });
  let last = {};

  /** The newest runs are ticked only until a chart is chosen. From then on its address holds them, with all of an arm's seeds. */
  async function holdTicks() {
    const due = () => !view.search.has("run") && (view.search.has("by") || view.search.has("metric")) && charted().length > 0;
    if (!due()) return;
    const { runs } = await compare(view, asked());
    if (due()) await view.choose("run", runs.slice(0, MOST_CHARTED).map((run) => run.key));
  }
  view.panel({
    title: "Compare",
    about: "Tick runs above. An arm pools only runs that differ in their seed alone. A published model is measured on its round's acceptance episodes, which also chose it: that is no final test.",
    tools: [
      choice("Show", metrics(), asked().metric, (metric) => view.choose("metric", metric)),
      choice("A line for", GROUPS, asked().by, (by) => view.choose("by", by)),
    ],
    version: always,
    async load() {
      const { items, total } = await listing();
      shown = items;
      await holdTicks();
      // A folder may hold another run than before, and a run on another page may have moved on unseen.
      const held = items.map((run) => [run.key, run.run_id, run.created, run.rounds_done, run.model_sha256]);
      const unseen = total > items.length || words() !== "";
      const version = JSON.stringify([asked(), held, unseen && Math.floor(Date.now() / 2e4)]);
      if (version === last.version) return last;
      return (last = { version, ...(await compare(view, asked())) });
    },
    draw(data) {
      const lacking = omissions(data, (keys) => view.choose("run", [...charted(), ...keys]));
      if (!data.parameters.run.length) return [state("No run with a finished round is ticked."), lacking];
      if (!data.rows.length) return [state("The ticked runs have no such value. An arm without an acceptance test has only its clients' rates, and a budget of privacy hides those."), lacking];
      const lines = asLines(data);
      const rounds = Math.max(...lines.map((line) => line.values.length));
      data.drawn ??= chart.lines(lines, { rounds, y: { scale: true } });
      return [data.drawn, lacking, row(csv("/comparison", "the comparison", data.parameters))];
    },
  });
}
