// A run's decisions in a row, with a lane for each flag. It is one stop for Tab; the arrow keys move within it.

import { roundPath } from "../api.js";
import { h } from "../dom.js";
import { capital, labelBadge, markHint, markWithId, markWords, outcomeSign, outcomeWords, withoutTests } from "../format.js";

const TICKS = 12;
const MOST_TO_COME = 200;

const LINKS = ".timeline a";

// On the document, so that a live update can patch the timeline in place.
document.addEventListener("keydown", (event) => {
  if (!event.target.matches(LINKS) || event.altKey) return;
  const links = [...document.querySelectorAll(LINKS)];
  const from = links.indexOf(event.target);
  const to = links[{ ArrowLeft: from - 1, ArrowRight: from + 1, Home: 0, End: links.length - 1 }[event.key]];
  if (!to) return;
  event.preventDefault();
  links.forEach((each) => (each.tabIndex = each === to ? 0 : -1));
  to.focus();
});

// The naming of a suspect gets a lane too, though it is no flag.
const SUSPECT = "a new suspect";
const marks = (round) => (round.new_suspects?.length ? [...round.flags, SUSPECT] : round.flags);

export function timeline(run, rounds) {
  const flags = [...new Set(rounds.flatMap(marks))].sort();
  const toCome = Math.min(run.rounds - rounds.length, MOST_TO_COME);
  const every = [1, 2, 5, 10].find((step) => (rounds.length + toCome) / step <= 2 * TICKS) ?? 10;
  const focused = [...document.querySelectorAll(LINKS)].indexOf(document.activeElement);
  const stop = focused < 0 ? rounds.length - 1 : focused;
  const tick = (round) => h("span", { class: "tick" }, round % every ? "" : round);
  const column = (record) => {
    const { round, label, release_outcome: outcome } = record;
    const own = marks(record);
    const words = [`Round ${round}`, ...[label ?? "untested", ...own].map(markWithId), ...(outcome ? [outcomeWords(outcome)] : [])].join(", ");
    return h("a", { href: roundPath(run.key, round), title: words, "aria-label": words, tabindex: round === stop ? 0 : -1 },
      tick(round),
      h("span", { class: `decision ${label ?? "untested"}` }, label?.[0] ?? "·"),
      run.tests_releases && h("span", {}, outcome && outcomeSign(outcome)),
      flags.map((flag) => h("span", { class: "flag" }, own.includes(flag) && "●")),
    );
  };
  const planned = (_, i) => h("span", { "aria-hidden": "true" }, tick(rounds.length + i), h("span", { class: "decision to-come" }));
  const counts = ["ACCEPT", "FALLBACK", "REVERT"].map((label) =>
    h("span", {}, labelBadge(label), ` ${rounds.filter((round) => round.label === label).length}`),
  );
  return [
    h("div", { class: "legend" }, run.server_ops ? counts : withoutTests(run)),
    h("div", { class: "timeline" },
      h("div", { class: "lanes" },
        h("span", {}, "Round"),
        h("span", { class: "decision" }, "Label"),
        run.tests_releases && h("span", { title: "✓ released, ↩ rolled back, ✗ worse, ○ tested and not released" }, "Release test"),
        flags.map((flag) => h("span", { class: "flag", title: flag !== SUSPECT && markHint(flag) }, capital(markWords(flag)))),
      ),
      h("div", { class: "rounds" }, rounds.map(column), Array.from({ length: toCome }, planned)),
    ),
  ];
}
