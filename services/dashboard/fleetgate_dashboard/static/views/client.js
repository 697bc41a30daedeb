// One client in one round: from its counts to its weight.

import { clientPath, roundPath, runPath } from "../api.js";
import { Bars } from "../charts/bars.js";
import { RoundChart, guide, span } from "../charts/by_round.js";
import { bullets, button, callout, h, note, row, state } from "../dom.js";
import { capName, capital, fixed, listed, rateWithId, rateWords, signed, tick, weight } from "../format.js";
import { Table, csv, number, phrase, prose, text } from "../table.js";
import { curvesUnused, neighbours, ruleWords } from "./parts.js";
import { ownPanels } from "./personal.js";
import { suspectBadge } from "./trust.js";

const TERMS = { log_p: "Share", log_gate: "Gate", beta_score: "Sharpened score", minus_log_z: "Normalising", log_cap: "Cap" };
const SYMBOLS = { log_p: "log p", log_gate: "log g", beta_score: "beta × score", minus_log_z: "− log Z", log_cap: "log cap factor" };
const TERM_MEANINGS = {
  log_p: "Its share of the steps",
  log_gate: "Its gate",
  beta_score: "Its score times the sharpness",
  minus_log_z: "What makes the weights sum to 1",
  log_cap: "What its cap took, or the others' caps gave it",
};
const WHAT_IFS = { dw_gate: "Gate", dw_difficulty: "Difficulty", dw_dist: "Disturbance", dw_traf: "Traffic", dw_geo: "Geometry", dw_sem: "People" };

/** A hostile update's size would not fit beside its axis. */
const short = (value) => (value < 1e4 ? tick(value) : value.toExponential(1).replace("+", ""));
const step = (title, figure, ...lines) => h("li", {}, h("h3", {}, title), h("p", { class: "figure" }, figure), lines.map((line) => note(line)));

function lastSteps(run, { record, k_cap: steepness, g_min: floor, cap_factor: capFactor }, steps) {
  const margin = `${capital(rateWords("cr"))}: bound ${fixed(record.cr_upper)} − ${capName(run).toLowerCase()} ${fixed(record.c_max)} = ${signed(record.margin)}, smoothed to ${signed(record.ema_margin)}`;
  const gate = `Gate = max(sigmoid(−${tick(steepness)} × ${fixed(record.ema_margin)}), ${tick(floor)})`;
  const halved = record.beta_work < record.beta_sched ? `, lowered from ${fixed(record.beta_sched, 2)} to keep the weights spread` : "";
  const direct = run.difficulty_term ? `, and ${signed(run.difficulty_term * record.d)} for difficulty` : "";
  const capped = record.weight_cap != null;
  const how = {
    sgda: `Share × gate × exp(sharpness × score), scaled so that all sum to 1${capped ? ", × cap factor" : ""}. The sharpness (beta) is ${fixed(record.beta_work, 2)}${halved}`,
    fedavg: run.merge === "none" ? "This is only its share of the steps: nothing is averaged" : "Plain averaging (FedAvg) gives each client its share, whatever it scored",
    own: "Your own rule chose this, given the gate, the score and all else in the record",
  };
  return h("ol", { class: "steps" },
    step("Score", signed(record.score), `The sum of the last column: ${steps.filter((each) => each.coefficient).map((each) => signed(each.score_term)).join(" ")}${direct}`),
    step("Gate", fixed(record.gate), ...(run.gated || run.rule === "own" ? [margin, gate] : ["This arm keeps every gate open"])),
    capped && step("Cap factor", fixed(capFactor), `Before the caps its weight was ${weight(record.uncapped_weight)}, and its cap is ${weight(record.weight_cap)}`, "What the caps take goes to the others"),
    step("Weight", weight(record.weight), `× ${fixed(record.weight / record.p, 2)} its share of ${fixed(record.p, 4)}`, how[run.rule]),
  );
}

function stepsPanel(view, path, explanation) {
  const ofBounds = view.run.score_of === "bounds";
  const table = new Table("From counts to the score", [
    text("Rate", null, (each) => rateWithId(each.rate)),
    { ...text("1. Count", null, (each) => `${each.events} of ${each.episodes}`), kind: "number" },
    { ...text("2. Confidence bound (Wilson)", null, (each) => `${each.rate === "sr" ? "≥" : "≤"} ${fixed(each.bound)}`), kind: "number" },
    !ofBounds && number(`Curve at difficulty ${fixed(explanation.record.d)}`, "expected"),
    !ofBounds && number("3. Residual", "residual", 3, signed),
    number(ofBounds ? "3. Smoothed bound" : "4. Smoothed", "smoothed", 3, signed),
    number("Times", "coefficient", 2, signed),
    number(`${ofBounds ? 4 : 5}. Part of the score`, "score_term", 3, signed),
  ], { sorts: false });
  const scored = ofBounds ? "The bounds themselves are scored." : "A residual is the bound less the curve.";
  const unused = view.run.rule === "fedavg" ? "This arm only records the score: neither it nor difficulty enters the weight." : curvesUnused(view.run);
  view.panel({
    title: "From counts to weight",
    about: `${ruleWords(view.run)}${scored} Smoothing takes ${tick(explanation.alpha)} of the new value, and restarts at each refit. ${unused}`,
    tools: csv(`${path}/steps`, "the steps"),
    load: () => view.all(`${path}/steps`),
    draw: (steps) => [table.show(steps), lastSteps(view.run, explanation, steps)],
  });
}

function splitPanel(view, path, record) {
  const chart = new Bars(view, "The terms of the log weight");
  const table = new Table("The exact split", [
    phrase("Term", null, ({ term }) => `${TERMS[term]} (${SYMBOLS[term]})`),
    prose("Meaning", null, ({ term }) => TERM_MEANINGS[term]),
    number("Value", "value", 6, signed),
  ], { sorts: false });
  view.panel({
    title: "The exact split",
    about: "These terms add up to the logarithm of the weight (log w).",
    span: 6,
    tools: csv(`${path}/split`, "the split"),
    load: () => view.all(`${path}/split`),
    draw(terms) {
      if (!terms.length) return state("A rule of your own has no such split.");
      // From the share, which all clients have in common and which would dwarf the rest.
      let sum = 0;
      const bars = terms.slice(1).map(({ term, value }) => ({ name: TERMS[term], from: sum, to: (sum += value), text: signed(value) }));
      bars.push({ name: "Together", from: 0, to: sum, text: signed(sum), total: true });
      const whole = terms[0].value + sum;
      return [
        chart.bars(bars, { name: "Log of the weight over its share", left: 112, joined: true }),
        table.show(terms),
        note(`Sum: log w = ${fixed(whole, 6)}, so the weight is ${fixed(Math.exp(whole), 6)}.`),
      ];
    },
  });
}

function counterfactualsPanel(view, path) {
  const chart = new Bars(view, "The real weight less each counterfactual weight");
  const table = new Table("Counterfactuals", [
    prose("What if", "meaning"),
    number("Weight", "weight", null, weight),
    number("Real − that", "difference", 4, signed),
    number("Total variation", "total_variation", 3),
  ], { sorts: false });
  view.panel({
    title: "Counterfactuals",
    span: 6,
    tools: csv(`${path}/counterfactuals`, "counterfactuals"),
    load: () => view.all(`${path}/counterfactuals`),
    draw(every) {
      const rows = every.filter(({ name }) => (name === "dw_gate" ? view.run.gated : view.run.uses_difficulty));
      const unused = [!view.run.gated && "has no gate", !view.run.uses_difficulty && "does not use difficulty"].filter(Boolean);
      const without = unused.length > 0 && `This arm ${listed(unused)}, so no weight is owed to ${unused.length > 1 ? "either" : "it"}.`;
      const found = rows.filter((each) => each.difference != null);
      const reason = (view.run.rule === "sgda" ? rows : every).find((each) => each.reason)?.reason;
      if (!found.length) return state(reason ? `There are none: ${reason}.` : without);
      const bars = found.map(({ name, difference }) => ({ name: WHAT_IFS[name] ?? name, from: 0, to: difference, text: signed(difference, 4) }));
      return [
        callout("warn", h("strong", {}, "Not additive. "), "Each works out all the weights anew, at this round's sharpness, so never sum them."),
        chart.bars(bars, { name: "Real weight less the weight without it", left: 90 }),
        table.show(rows),
        without && note(without),
        reason && note(`The rest are unknown: ${reason}.`),
      ];
    },
  });
}

function historyPanel(view, round, client) {
  const { key } = view.run;
  const path = `${runPath(key)}/clients/${client}/rounds`;
  const parts = [
    ["Weight", 4, (column) => [{ name: "Weight", values: column("weight") }, guide("Share (p)", column("p")), { name: "Cap", values: column("weight_cap") }]],
    ["Gate and score", 3, (column) => [{ name: "Gate", values: column("gate") }, { name: "Score", values: column("score") }]],
    ["Its own rates", 2, (column) => ["sr", "cr", "v"].map((rate) => ({ name: rateWithId(rate), values: column(rate) })), { max: 1 }],
    ["Multiplier", 3, (column) => [{ name: "Multiplier (lambda)", values: column("lambda_local") }]],
    ["Size of its update", 2, (column) => [{ name: "Times the usual, at most", values: column("size_ratio") }], { axisLabel: { formatter: short } }],
    ["Drift from the others", 2, (column) => [{ name: "Times the median client's", values: column("drift_ratio") }]],
    ["Share of its update kept", 3, (column) => [{ name: "By clipping", values: column("clip_factor") }, { name: "By drift", values: column("drift_factor") }, { name: "By haste", values: column("haste_factor") }], { min: 0, max: 1, splitNumber: 5 }],
    ["Checks of its claims", 0, (column) => [{ name: "Overclaimed", values: column("misreported") }, { name: "Allowed", values: column("misreported_allowed") }]],
  ].map(([title, digits, lines, y]) => ({ title, digits, lines, y, chart: new RoundChart(view, `${title}, by round`, "short") }));
  view.panel({
    title: "Over the run",
    tools: csv(path, "this client's rounds"),
    version: () => view.run.rounds_done,
    load: () => view.all(path),
    draw(rows) {
      if (rows.every((each) => each.weight == null)) return state("It has taken part in no round.");
      return h("div", { class: "columns" }, parts.map(({ title, digits, lines, y, chart }) => {
        const drawn = lines((name) => rows.map((each) => each[name])).filter((line) => line.values.some((value) => value != null));
        const options = { rounds: span(view.run), digits, y, here: round, open: (other) => view.go(clientPath(key, other, client)) };
        return drawn.length > 0 && h("figure", {}, h("h3", {}, title), chart.lines(drawn, options));
      }));
    },
  });
}

export default async function showClient(view, { round, client }) {
  const { key, clients } = view.run;
  const path = clientPath(key, round, client);
  view.locate([`Round ${round}`, roundPath(key, round)], [`Client ${client}`]);
  const explanation = await view.get(path);
  const { record, sentences } = explanation;
  view.panel({
    version: () => view.run.rounds_done,
    draw: () => [
      h("div", { class: "row apart" },
        h("h1", {}, `Client ${client} in round ${round}`, view.run.suspects.includes(client) && suspectBadge(explanation.suspect ? "suspect" : "a suspect later")),
        row(
          button(client > 0 && clientPath(key, round, client - 1), "‹ Previous client"),
          button(client + 1 < clients && clientPath(key, round, client + 1), "Next client ›"),
          neighbours(view.run, round, (other) => clientPath(key, other, client)),
        ),
      ),
      h("p", { class: "lead" }, sentences[0]),
      bullets(sentences.slice(1)),
    ],
  });
  ownPanels(view, client);
  if (record && !view.run.noisy) {
    stepsPanel(view, path, explanation);
    splitPanel(view, path, record);
    counterfactualsPanel(view, path);
  }
  historyPanel(view, round, client);
}
