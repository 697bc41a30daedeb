// What a run hands out, in plain words.

import { runPath } from "../api.js";
import { button, callout, h, row } from "../dom.js";

/** A function that gives the release. It asks the server only when that may have changed. */
export function currentRelease(view) {
  let asked, release;
  return async () => {
    const now = `${view.run.rounds_done} ${view.run.decisions_by_hand}`;
    try {
      if (asked !== now) release = await view.get(`${view.home}/release`);
      asked = now;
    } catch (error) {
      // The rest of the heading is still worth showing.
      if (error.kind === "token" || !error.kind) throw error;
    }
    return release;
  };
}

export function releaseWords({ words: [first, ...rest], how, within_bound: within }) {
  return callout(how === "latest" || (within && how !== "start") ? "" : "warn", h("p", { class: "lead" }, h("strong", {}, first), " ", rest.join(" ")));
}

export function releaseSummary(run, release) {
  const home = runPath(run.key);
  return release && [
    releaseWords(release),
    row(button(`${home}/releases`, "Releases and their evidence"), run.task === "driving" && button(`${home}/failures`, "Where it fails")),
  ];
}
