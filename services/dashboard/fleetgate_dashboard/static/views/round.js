// One round: why it got its label, and where the clients stood.

import { clientPath, roundPath, runPath } from "../api.js";
import { colour, legend } from "../charts/chart.js";
import { CurveChart, curveLooks } from "../charts/curves.js";
import { Intervals, digitsFor } from "../charts/intervals.js";
import { badge, bullets, button, code, h, link, note, row } from "../dom.js";
import { CANDIDATES, CONDITIONS, capName, capital, counted, digitsApart, fixed, flagBadge, gap, labelBadge, listed, markMeaning, outcomeBadge, passBadge, percent, rateWithId, rateWords, sentence, signed, weight, withoutTests } from "../format.js";
import { Table, csv, number, ofRate, prose, text, withId } from "../table.js";
import { curvesUnused, neighbours, powerWarning, ruleWords } from "./parts.js";
import { suspectBadge, suspectsNotice } from "./trust.js";

const side = (rate) => (rate === "sr" ? "lower" : "upper");
const boundName = (rate) => `${rateWithId(rate)}, ${side(rate)} bound`;

function reasons(run, detail, tests) {
  if (run.merge === "none" || run.participation === "pooled") return withoutTests(run);
  if (detail.flags.includes("UNCONDITIONAL")) return `The ${CANDIDATES[detail.published]} was published, whatever its tests showed.`;
  if (!detail.label && run.merge === "own") return withoutTests(run);
  if (!detail.label) return `This arm has no acceptance test, so the ${CANDIDATES[detail.published]} ${run.tests_releases ? "became the working model" : "was published untested"}.`;
  const verdict = (name) => {
    const failed = tests.filter((test) => test.candidate === name && !test.passed).map((test) => {
      const digits = digitsApart([test.bound], test.margin, digitsFor(test.condition) + 1);
      const figures = `bound ${signed(test.bound, digits)}, margin ${signed(test.margin, digits)}`;
      return `${CONDITIONS[test.condition]} by ${gap(test.shortfall, digits)} (${figures})`;
    });
    return `The ${CANDIDATES[name]} ${failed.length ? `failed on ${listed(failed)}` : "met all three conditions"}`;
  };
  const tested = (name) => tests.some((test) => test.candidate === name);
  const barred = detail.flags.includes("WEIGHT_COLLAPSE");
  const words = run.merge === "distilled" ? ["The clients' policies were distilled into the weighted average before its test"] : [];
  if (run.merge === "own") words.push(`In this arm the "${CANDIDATES[run.rule === "fedavg" ? "avg" : "agg"]}" is the model from your own merge or optimiser`);
  if (tested("agg")) words.push(verdict("agg") + (barred ? "; it was barred in any case, because the weights collapsed" : ""));
  if (detail.chosen !== "agg") words.push(verdict("avg"));
  words.push(`So the round ${detail.chosen === "prev" ? "kept" : "took"} the ${CANDIDATES[detail.chosen]}`);
  if (detail.published === "ft") words.push(`Its fine-tuned version passed against the previous model, and was published${detail.chosen === "prev" ? ": that is why the hash is new" : ""}`);
  else if (tested("ft")) words.push(`${verdict("ft")}, and was dropped`);
  else if (detail.flags.includes("FT_ROLLBACK")) words.push("Fine-tuning gave no finite model");
  return words.map(sentence).join(" ");
}

function passPanel(view, path, detail, tests) {
  const charts = Object.entries(CONDITIONS).map(([condition, name]) => [condition, new Intervals(view, `The acceptance test's intervals for ${name}`)]);
  view.panel({
    title: "The acceptance test (PASS): each candidate against the previous model",
    about: `Paired differences on the same episodes. A candidate passes if none of its three ${percent(detail.confidence)} bounds reaches into a shaded zone.`,
    tools: [button(`${path}/episodes`, "Replay the episodes"), csv(`${path}/tests`, "the acceptance test")],
    draw: () => [
      legend([
        { name: "From the mean to a bound within the margin", color: colour("blue"), dash: [], symbol: "circle" },
        { name: "To a bound beyond it", color: colour("red"), dash: [], symbol: "circle", hollow: true },
        { name: "Fails", color: colour("red"), wash: true },
      ]),
      h("div", { class: "columns" }, charts.map(([condition, chart]) => {
        const own = tests.filter((test) => test.condition === condition);
        return h("figure", {},
          h("h3", {}, `Change in ${CONDITIONS[condition]}`),
          note(`${condition === "reward" ? "Higher" : "Lower"} is better · ${counted(own[0].episodes, "episode")}`),
          chart.tests(own),
        );
      })),
    ],
  });
}

function candidatesPanel(view, path, detail) {
  const table = new Table("Models", [
    text("Model", null, (model) => [`${capital(CANDIDATES[model.candidate])} (`, code(model.candidate), ") ", model.published && badge("good", "published")]),
    detail.label && withId("PASS", text("Acceptance test", null, (model) => passBadge(model.passed))),
    ...(detail.label ? [ofRate("sr"), ofRate("cr"), ofRate("c_ind"), number("Reward", "reward", 2)] : []),
    withId("SHA-256", text("Hash", null, (model) => code(model.sha256.slice(0, 12)))),
  ], { sorts: false });
  view.panel({
    title: "Models",
    tools: csv(`${path}/candidates`, "models"),
    load: () => view.all(`${path}/candidates`),
    draw: (models) => table.show(models),
  });
}

function curvesPanel(view, path, detail, open) {
  const charts = detail.curves.map((curve) => new CurveChart(view, `${boundName(curve.rate)} of each client, over difficulty`, "tall"));
  view.panel({
    title: "Clients against what their difficulty predicts",
    about: `The curves were fitted in round ${detail.fit_round}, to the model of that time. A client's residual is its height above or below the curve. ${curvesUnused(view.run)}`,
    tools: csv(`${path}/fit`, "the fit scenarios"),
    load: () => Promise.all([view.all(`${path}/fit`), view.all(`${path}/clients`)]),
    draw: ([fit, clients]) => [
      legend(Object.values(curveLooks())),
      h("div", { class: "columns" }, detail.curves.map((curve, i) =>
        h("figure", {},
          h("h3", {}, boundName(curve.rate)),
          note(`${curve.isotonic ? `Never ${curve.rate === "sr" ? "rising" : "falling"} (isotonic)` : "A straight line, for want of the expected trend"} · fit (R²) ${fixed(curve.r2, 2)}`),
          charts[i].curve(curve, fit, clients, { cap: curve.rate === "cr" ? detail.c_max : null, capName: capName(view.run), open }),
        ),
      )),
    ],
  });
}

function clientsPanel(view, path, detail) {
  const rates = detail.curves.map((curve) => curve.rate);
  const smoothed = (rate) =>
    view.run.score_of === "bounds"
      ? number(`Smoothed bound of ${rateWords(rate)}`, `ema_${rate}_${side(rate)}`)
      : withId(`e_${rate[0].toUpperCase()}`, number(`Smoothed residual of ${rateWords(rate)}`, `ema_${rate[0]}`, 3, signed));
  const name = ({ client_id: id }) =>
    row(link(`${path}/clients/${id}`, `Client ${id}`), detail.suspects.some(({ client }) => client === id) && suspectBadge(), detail.dropped_out.includes(id) && badge("warn", "dropped out"));
  const scores = [
    prose("Scenario", "scenario", (client) => client.scenario ?? "its site's own"),
    withId("D", number("Difficulty", "d")),
    ...rates.map((rate) => ofRate(rate, number, rate, 2)),
    ...(view.run.success_only ? ["sr"] : rates).map(smoothed),
    number("Score", "score", 3, signed),
    number("Gate", "gate"),
  ];
  const table = new Table("Clients in this round", [text("Client", "client_id", name), ...(view.run.noisy ? [] : scores), number("Weight", "weight", null, weight)]);
  view.panel({
    title: "Clients",
    about: `${ruleWords(view.run)}There are ${fixed(detail.k_eff, 1)} effective clients (exp(H))${view.run.rule === "sgda" ? `, at a sharpness (beta) of ${fixed(detail.beta_work, 2)}` : ""}.` +
      (view.run.noisy ? " Under a budget of privacy no client sends its scores, and all have the same weight." : view.run.rule === "fedavg" ? " This arm records the scores, and weighs by share alone." : ""),
    tools: csv(`${path}/clients`, "the clients in this round"),
    load: () => view.all(`${path}/clients`),
    draw: (clients) => table.show(clients),
  });
}

export default async function showRound(view, { round }) {
  const { key } = view.run;
  const path = roundPath(key, round);
  view.locate([`Round ${round}`]);
  const [detail, tests] = await Promise.all([view.get(path), view.all(`${path}/tests`)]);
  const remarks = detail.flags.filter((flag) => !flag.startsWith("FT_"));
  const named = { PARTIAL: detail.absent.filter((id) => !detail.unscheduled.includes(id)), DROPOUT: detail.dropped_out };
  const leftOut = detail.left_out.map(({ client, words }) => [link(clientPath(key, round, client), `Client ${client}`), ` was left out, since ${words}.`]);
  view.panel({
    version: () => view.run.rounds_done,
    draw: () => [
      h("div", { class: "row apart" },
        h("h1", {}, `Round ${round}`, (detail.label || !detail.release_outcome) && labelBadge(detail.label), detail.flags.filter((flag) => flag.startsWith("FT_")).map(flagBadge), outcomeBadge(detail.release_outcome)),
        row(neighbours(view.run, round, (other) => roundPath(key, other))),
      ),
      h("p", { class: "lead" }, reasons(view.run, detail, tests)),
      detail.release_words && h("p", { class: "lead" },
        sentence(`the round's model was tested for release: ${detail.release_words}`), " ",
        link(`${runPath(key)}/releases`, "The evidence"), " · ", link(`${path}/episodes?candidate=candidate`, view.run.merge === "none" ? "That test's episodes" : "Replay that test"),
        view.run.personal && round === view.run.rounds - 1 && [". This round also tested ", link(`${runPath(key)}/releases`, "the personal models"), "."],
      ),
      remarks.map((flag) => h("p", {}, flagBadge(flag), " ", sentence(markMeaning(flag) + (named[flag] ? `: client ${listed(named[flag].map(String))}` : "")))),
      leftOut.length > 0 && bullets(leftOut),
      suspectsNotice(view.run, detail.suspects),
      detail.unscheduled.length > 0 && detail.label && note(`Not on this round's schedule: client ${listed(detail.unscheduled.map(String))}.`),
      powerWarning(detail.pass_power),
    ],
  });
  if (tests.length) passPanel(view, path, detail, tests);
  if (detail.published) candidatesPanel(view, path, detail);
  if (!view.run.noisy) curvesPanel(view, path, detail, (client) => view.go(clientPath(key, round, client)));
  clientsPanel(view, path, detail);
}
