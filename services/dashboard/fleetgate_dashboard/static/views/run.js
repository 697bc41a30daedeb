// One run, over its rounds.

import { clientPath, roundPath, runPath } from "../api.js";
import { RoundChart, guide, span } from "../charts/by_round.js";
import { HeatMap, ramp } from "../charts/heat_map.js";
import { choice, link, row, state } from "../dom.js";
import { capName, counted, fixed, flagBadge, labelBadge, outcomeBadge, rateWithId, rateWords, weight } from "../format.js";
import { Table, csv, number, ofRate, text, withId } from "../table.js";
import { ruleWords } from "./parts.js";
import { vehiclesPanel } from "./personal.js";
import { clientsPanel, heading, healthPanel, identityPanel } from "./run_status.js";
import { timeline } from "./timeline.js";
import { suspectBadge } from "./trust.js";

const ORDERS = { id: "id", difficulty: "difficulty, easiest first" };
const WIDEST_RATIO = 4;

const known = (values) => values.filter((value) => value != null);

/** A panel that follows the run's rounds. `draw` is called once there is one. */
function overRounds(view, { load, version = () => 0, draw, ...panel }) {
  view.panel({
    ...panel,
    version: () => [view.run.rounds_done, version()],
    load: load ?? (() => view.all(`${runPath(view.run.key)}/rounds`)),
    draw: (data) => (view.run.rounds_done ? draw(data) : state("No round has finished yet.")),
  });
}

function linePanel(view, { lines, options, size, ...panel }) {
  const chart = new RoundChart(view, `${panel.title}, by round`, size);
  const open = (round) => view.go(roundPath(view.run.key, round));
  overRounds(view, {
    ...panel,
    draw(rows) {
      const drawn = lines((name) => rows.map((each) => each[name]), rows);
      return Array.isArray(drawn) ? chart.lines(drawn, { rounds: span(view.run), open, ...options }) : drawn;
    },
  });
}

function weightsPanel(view) {
  const { key, rule, merge, noisy } = view.run;
  const path = `${runPath(key)}/series/weight`;
  const chart = new HeatMap(view, "Each client's weight in each round", "tall");
  overRounds(view, {
    title: "Weights",
    about: merge === "none"
      ? "Nothing is averaged in this arm. The cells show only each client's share of the steps."
      : noisy
      ? "Under a budget of privacy every client that is present has an equal share, so all these cells are alike."
      : rule === "fedavg"
      ? "Under plain averaging (FedAvg) every client that is present has an equal share, so all these cells are alike."
      : `${ruleWords(view.run)}A cell is a client's weight${view.run.personal ? " in the global model," : ""} against an equal share. Choose one to see why.`,
    span: 7,
    tools: [choice("Order by", ORDERS, view.option("order", ORDERS), (order) => view.choose("order", order)), csv(path, "weights")],
    version: () => view.option("order", ORDERS),
    load: () => Promise.all([view.all(path), view.all(`${runPath(key)}/clients`)]),
    draw([rounds, clients]) {
      const present = rounds.map(({ values }) => known(values).length);
      const ratio = (round, client) => rounds[round].values[client] * present[round];
      const absent = (round, client) => rounds[round].values[client] == null;
      const ordered = view.option("order", ORDERS) === "id" ? clients : clients.toSorted((a, b) => a.d - b.d);
      const describe = (round, client) => [
        `Client ${client}, round ${round}`,
        absent(round, client)
          ? [["Weight", "absent"]]
          : [["Weight", weight(rounds[round].values[client])], ["Of its share", `× ${fixed(ratio(round, client), 2)}`], ["Difficulty", fixed(clients[client].d)]],
      ];
      return [
        ramp(`× 1/${WIDEST_RATIO} or less`, `× ${WIDEST_RATIO} or more`, "White: an equal share", present.some((count) => count < clients.length) && "Grey: absent"),
        chart.cells({
          done: rounds.length,
          rounds: Math.max(span(view.run), rounds.length),
          order: ordered.map((client) => client.client_id),
          level: (round, client) => (absent(round, client) ? null : Math.log(ratio(round, client)) / Math.log(WIDEST_RATIO)),
          describe,
          open: (round, client) => view.go(clientPath(key, round, client)),
        }),
      ];
    },
  });
}

function multipliers(_, rounds) {
  const sorted = rounds.map(({ values }) => known(values).sort((a, b) => a - b));
  if (!sorted.some((values) => values.length)) return state("No client reports a multiplier: its learner has none, or its telemetry is off.");
  const median = (values) => (values[Math.floor((values.length - 1) / 2)] + values[Math.floor(values.length / 2)]) / 2;
  return [{
    name: "Median, and range over clients",
    wash: true,
    values: sorted.map((values) => (values.length ? median(values) : null)),
    range: sorted.map((values) => values.length > 0 && [values[0], values.at(-1)]),
  }];
}

function roundsPanel(view) {
  const { key, server_ops: tested, noisy } = view.run;
  const reported = noisy ? [] : ["sr", "cr"].map((rate) => ({ ...ofRate(rate, number, `clients_${rate}`), title: `Clients' ${rateWords(rate)}` }));
  const rates = tested ? ["sr", "cr", "c_ind"].map((rate) => ofRate(rate)) : reported;
  const table = new Table("Rounds", [
    text("Round", "round", ({ round }) => link(roundPath(key, round), `Round ${round}`)),
    text("Label", "label", ({ label }) => labelBadge(label)),
    text("Flags", "flags", ({ flags, new_suspects: named }) => row(flags.map(flagBadge), named?.length > 0 && suspectBadge(counted(named.length, "new suspect")))),
    view.run.tests_releases && text("Release test", "release_outcome", (round) => outcomeBadge(round.release_outcome)),
    ...rates,
    tested && number("Reward", "reward", 2),
    withId("exp(H)", number("Effective clients", "k_eff", 1)),
    withId("c_max", number(capName(view.run), "c_max")),
    noisy ? number("Sums charged", "sums_charged", 0) : withId("beta", number("Sharpness", "beta_work", 2)),
    number("Seconds", "seconds", 1),
  ]);
  overRounds(view, { title: "Rounds", tools: csv(`${runPath(key)}/rounds`, "rounds"), draw: (rounds) => table.show(rounds) });
}

/** What shapes the weights and the clients' training. */
function weightingPanels(view) {
  const { key, clients, rule, entropy_floor: floor } = view.run;
  linePanel(view, {
    title: "Effective clients",
    span: 3,
    size: "short",
    options: { digits: 2, y: { min: 0, max: clients } },
    lines: (column) => [
      { name: "Effective clients (exp(H))", values: column("k_eff") },
      guide("Collapse floor", column("absent").map((absent) => (clients - absent.length) ** floor)),
    ],
  });
  linePanel(view, {
    title: capName(view.run),
    span: 3,
    size: "short",
    lines: (column) => [{ name: "Cap (c_max)", values: column("c_max") }, guide("Its ceiling (c_hard)", column("c_hard"))],
  });
  linePanel(view, {
    title: "Sharpness",
    span: 3,
    size: "short",
    options: { digits: 2 },
    lines: (column) =>
      rule === "sgda"
        ? [{ name: "Sharpness (beta)", values: column("beta_work") }, guide("Before halving", column("beta_sched"))]
        : state("This arm's rule has no sharpness."),
  });
  const path = `${runPath(key)}/series/lambda_local`;
  linePanel(view, { title: "Multipliers", span: 3, size: "short", load: () => view.all(path), lines: multipliers });
}

export default function showRun(view) {
  const { server_ops: tested, noisy } = view.run;
  view.locate();
  heading(view);
  overRounds(view, { title: "Decisions", draw: (rounds) => timeline(view.run, rounds) });
  linePanel(view, {
    title: "Outcomes",
    about: tested ? "The working model, on the episodes of the round's acceptance test." : !noisy && "The mean of the clients' own scores.",
    span: 5,
    size: "tall",
    options: { y: { min: 0, max: 1, splitNumber: 5 } },
    lines: (column) =>
      noisy && !tested
        ? state("Under a budget of privacy no client sends its scores, and this arm does not test each round's model.")
        : (tested ? ["sr", "cr", "c_ind"] : ["sr", "cr", "v"])
          .map((rate) => ({ name: rateWithId(rate), values: column(tested ? rate : `clients_${rate}`) }))
          .filter((line) => line.values[0] != null),
  });
  weightsPanel(view);
  if (view.run.vehicles.length > 1) vehiclesPanel(view);
  if (!noisy) weightingPanels(view);
  clientsPanel(view);
  roundsPanel(view);
  healthPanel(view);
  identityPanel(view);
}
