// What a run hands out, in plain words.

import { runPath } from "../api.js";
import { button, callout, h, row } from "../dom.js";
import { whenChanged } from "./parts.js";

export const currentRelease = (view) => whenChanged(view, "release", (run) => [run.rounds_done, run.decisions_by_hand]);

export function releaseWords({ words: [first, ...rest], how, within_bound: within, personal }) {
  return callout(how === "latest" || (within && how !== "start") ? "" : "warn", h("p", { class: "lead" }, h("strong", {}, first), " ", rest.join(" ")), personal && h("p", { class: "lead" }, personal));
}

export function releaseSummary(run, release) {
  const home = runPath(run.key);
  return release && [
    releaseWords(release),
    row(button(`${home}/releases`, "Releases and their evidence"), run.task === "driving" && run.merge !== "none" && button(`${home}/failures`, "Where it fails")),
  ];
}
