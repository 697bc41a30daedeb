// A run's releases, and each test that a working model took.

import { roundPath } from "../api.js";
import { badge, code, h, link, note, state, tile } from "../dom.js";
import { NONE, TESTED, capital, counted, findingCell, moment, outcomeBadge, percent, rateWithId } from "../format.js";
import { Table, csv, number, ofRate, phrase, prose, text, withId } from "../table.js";
import { personalModelsPanel } from "./personal.js";
import { releaseWords } from "./release_summary.js";

const HOW = {
  start: "The start",
  test: "Passed its test",
  latest: "The latest round, untested",
  promotion: "Promoted by hand",
  rollback: "Rolled back to by hand",
};

function againstStart({ against_start: against }) {
  return against && h("dl", { class: "tiles" }, TESTED.map((rate) =>
    tile(rateWithId(rate), percent(against[rate].release, 1), `Of ${counted(against.episodes, "episode")}. The starting model: ${percent(against[rate].start, 1)} of ${against.start_episodes.toLocaleString("en")}`),
  ));
}

/** The API's three rows of each comparison, as one. */
const comparisons = (rows) =>
  [...Map.groupBy(rows, (row) => `${row.round} ${row.against}`).values()].map((own) => ({
    ...own[0],
    ...Object.fromEntries(own.map((row) => [row.rate, row])),
  }));

export default function showReleases(view) {
  const { key } = view.run;
  const version = () => [view.run.rounds_done, view.run.decisions_by_hand];
  const roundLink = ({ round }) => (round == null ? "The starting model" : link(roundPath(key, round), `Round ${round}`));
  view.locate(["Releases"]);
  view.panel({
    version,
    load: () => view.get(`${view.home}/release`),
    draw: (release) => [
      h("h1", {}, "Releases"),
      releaseWords(release),
      againstStart(release),
      (release.bound || release.parent) && note([release.bound, release.parent].filter(Boolean).join(" ")),
    ],
  });

  const history = new Table("Releases", [
    text("Model", null, roundLink),
    withId("SHA-256", text("Hash", null, (release) => code(release.model_sha256.slice(0, 12)))),
    phrase("How", null, (release) => [HOW[release.how], " ", !release.within_bound && release.how !== "latest" && badge("warn", "outside the bound")]),
    prose("Reason", null, ({ reason, by, at }) => (reason ? [reason, note(`${by ?? "A user without a name"}, ${moment(at)}`)] : NONE)),
  ], { sorts: false });
  view.panel({
    title: "What was handed out",
    about: ["The newest is first. ", code("fleetgate releases"), " promotes or rolls back by hand."],
    tools: csv(`${view.home}/releases`, "releases"),
    version,
    load: () => view.all(`${view.home}/releases`),
    draw: (releases) => history.show(releases.toReversed()),
  });

  const rate = (name) => ofRate(name, text, null, ({ [name]: row }) => findingCell(row.candidate, row.release, row.finding));
  const tests = new Table("Release tests", [
    text("Candidate", null, roundLink),
    text("Outcome", null, (row) => outcomeBadge(row.outcome)),
    phrase("Against", null, (row) => capital(row.against)),
    number("Episodes", "episodes", 0),
    ...TESTED.map(rate),
  ], { sorts: false, tall: true });
  view.panel({
    title: "Tests",
    about: "Each cell has the candidate's rate / the release's, on the same fresh episodes. Held: shown to be within the margin. " +
      "Open: not shown. Worse: shown to be worse. Free: that release hardly succeeds, so its cost binds nothing.",
    tools: csv(`${view.home}/release-tests`, "the release tests"),
    version,
    load: () => view.all(`${view.home}/release-tests`),
    draw: (rows) =>
      rows.length
        ? tests.show(comparisons(rows).toSorted((a, b) => b.round - a.round))
        : state(view.run.tests_releases ? "No model has been tested yet." : "This run has no release test."),
  });
  if (view.run.personal) personalModelsPanel(view);
}
