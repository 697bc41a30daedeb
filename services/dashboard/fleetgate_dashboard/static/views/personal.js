// What sets clients apart: their worlds, their personal models, and the rates of their vehicles' classes.

import { clientPath, query, roundPath } from "../api.js";
import { badge, button, code, facts, h, link, note, row, state } from "../dom.js";
import { NONE, TESTED, counted, findingCell, fixed, listed, outcomeBadge, percent, rateWords, tick } from "../format.js";
import { Table, csv, number, ofRate, phrase, prose, text } from "../table.js";

const version = (view) => () => [view.run.rounds_done, view.run.decisions_by_hand];
const testAddress = (run, client) => `${roundPath(run.key, run.rounds - 1)}/episodes${query({ client })}`;
const clientLink = (run, client) => link(clientPath(run.key, run.rounds_done - 1, client), `Client ${client}`);
const verdict = ({ outcome }) => (outcome === "RELEASE" ? badge("good", "✓ passed") : outcome === "UNTESTED" ? badge("", "untested") : outcomeBadge(outcome));
const rateCell = (test, rate) => (test.episodes ? findingCell(test[`personal_${rate}`], test[`global_${rate}`], test[`${rate}_finding`]) : NONE);

function worldFacts({ scenario, vehicle, mass, power, friction, noise, delay, delay_seconds: seconds, roads, randomised }) {
  return [
    facts([
      ["Scenario", scenario],
      ["Vehicle", `${vehicle.split(",")[0]}: ${fixed(mass, 0)} kg, ${fixed(power, 0)} kW`],
      ["Friction", friction === 1 ? "the usual" : `× ${tick(friction)} the usual`],
      ["Noise", noise ? `${tick(noise)}, on lidar and speed` : "none"],
      ["Delay", delay ? `${counted(delay, "step")}, ${tick(seconds)} s` : "none"],
      ["Roads", roads.length ? roads.map((road) => h("div", {}, code(road.letters), ` ${road.blocks.join(", ")}`)) : "drawn for each episode"],
    ]),
    randomised > 0 && note(`${percent(randomised)} of its training episodes draw other dynamics. Its scores and tests never do.`),
  ];
}

export function ownPanels(view, client) {
  const { run } = view;
  const shared = { version: version(view), load: () => view.get(`${view.home}/clients/${client}`) };
  const hasWorld = run.vehicles.length > 0;
  const unknown = "Its site has trained on a scenario of its own, which the server does not know.";
  if (hasWorld) view.panel({ ...shared, title: "Its world", span: 6, draw: ({ world }) => (world ? worldFacts(world) : state(unknown)) });
  view.panel({
    ...shared,
    title: "Its model",
    span: hasWorld ? 6 : 12,
    draw: ({ words: [first, ...rest], test }) => [
      h("p", {}, h("strong", {}, first), " ", rest.join(" ")),
      test && facts([["Handed", code(test.handed_sha256.slice(0, 12))], ["Personal", code(test.model_sha256.slice(0, 12))]]),
      test?.episodes && row(
        button(testAddress(run, client), "Its test's episodes"),
        run.task === "driving" && button(`${view.home}/failures${query({ client })}`, "Where it fails"),
      ),
      (run.personal || run.merge === "none") && note(code(`fleetgate export RUN --client ${client} --model FILE`), " writes the model that it is handed."),
    ],
  });
}

export function personalModelsPanel(view) {
  const path = `${view.home}/personal-models`;
  const table = new Table("Personal models", [
    text("Client", "client_id", (test) => clientLink(view.run, test.client_id)),
    prose("Scenario", "scenario", (test) => test.scenario ?? "its site's own"),
    text("Outcome", "outcome", verdict),
    text("Handed", "personal", (test) => (test.personal ? "personal" : "global")),
    number("Episodes", "episodes", 0),
    ...TESTED.map((rate) => ofRate(rate, text, `personal_${rate}`, (test) => rateCell(test, rate))),
    text("Test", null, (test) => (test.episodes ? link(testAddress(view.run, test.client_id), "Episodes") : NONE)),
  ]);
  view.panel({
    title: "Personal models",
    about: "Each is tested once, in the last round, on its client's own scenario. A cell has the personal model's rate / that of the global model, which is the release of that time.",
    tools: csv(path, "the personal models"),
    version: version(view),
    load: () => view.all(path),
    draw: (tests) => [
      tests.some((test) => test.outcome === "RELEASE" && !test.personal) && note("Those that passed are withdrawn, since a decision by hand has replaced the release that they were tested against."),
      tests.length ? table.show(tests) : state("None has been tested yet."),
    ],
  });
}

function worstWords(run, { client_id: client, scenario, vehicle, episodes, tied, ...rates }) {
  const figures = TESTED.map((rate) => `${rateWords(rate)} ${fixed(rates[rate])}`).join(", ");
  return h("p", { class: "lead" },
    h("strong", {}, "The worst, by success less unsafe episodes, is ", clientLink(run, client)),
    ` (${scenario}; vehicle ${vehicle}): ${figures} in ${counted(episodes, "episode")}.`,
    tied > 0 && ` It ties with ${counted(tied, "other")}.`,
  );
}

export function vehiclesPanel(view) {
  const path = `${view.home}/vehicles`;
  const table = new Table("Classes of vehicle", [
    phrase("Vehicle", "vehicle"),
    number("Clients", "clients", 0),
    number("Episodes", "episodes", 0),
    ...TESTED.map((rate) => ofRate(rate)),
  ]);
  const without = view.run.noisy ? "Under a budget of privacy no client sends its scores." : "There are no scores of these vehicles yet.";
  view.panel({
    title: "Classes of vehicle",
    about: ["These rates are the stored ones. ", code("fleetgate evaluate RUN --suite own"), " measures them on fresh episodes."],
    tools: csv(`${path}/classes`, "the classes of vehicle"),
    version: version(view),
    load: () => view.get(path),
    draw: ({ words, classes, worst, unrated }) =>
      worst
        ? [
          worstWords(view.run, worst),
          table.show(classes),
          note(words, " In a class each client counts equally.", unrated.length > 0 && ` There are no such rates of client ${listed(unrated.map(String))}.`),
        ]
        : state(without),
  });
}
