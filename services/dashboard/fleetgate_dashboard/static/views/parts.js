// What several views show.

import { bullets, button, callout, h } from "../dom.js";
import { CONDITIONS, SGDA, counted, duration, fixed, markWords } from "../format.js";

/** Links to the rounds on either side. `to` gives a round's address. */
export const neighbours = (run, round, to) => [
  button(round > 0 && to(round - 1), "‹ Previous round", "prev"),
  button(round + 1 < run.rounds_done && to(round + 1), "Next round ›", "next"),
];

/** A function that gives a part of the run. It asks the server only when `version` of the run has changed. */
export function whenChanged(view, part, version) {
  let asked, answer;
  return async () => {
    const now = String(version(view.run));
    try {
      if (asked !== now) answer = await view.get(`${view.home}/${part}`);
      asked = now;
    } catch (error) {
      // The rest of the panel is still worth showing.
      if (error.kind === "token" || !error.kind) throw error;
    }
    return answer;
  };
}

export const progress = (run) => h("progress", { value: run.rounds_done, max: run.rounds, "aria-label": "Rounds finished" });

export function powerWarning(power) {
  if (!power?.weak) return null;
  const lines = Object.entries(power.conditions).map(([condition, { chance, n_eval_needed: needed }]) => {
    if (chance == null) return `${CONDITIONS[condition]}: no estimate, since its differences did not vary between episodes`;
    const remedy = needed ? counted(needed, "episode") : "a wider margin";
    return `${CONDITIONS[condition]}: with chance ${fixed(chance, 2)}; 0.95 needs ${remedy}`;
  });
  return callout("warn",
    h("strong", {}, `The acceptance test has too little power with ${counted(power.n_eval, "episode")} (n_eval), so its labels say little about the candidates. `),
    "By the measured standard errors, a candidate exactly as good as the previous model meets the condition on",
    bullets(lines),
  );
}

export function timeLeft({ phase, seconds_left: left, stalled_seconds: stalled }) {
  if (stalled) return `silent for ${duration(stalled)}`;
  return phase && left == null ? "measuring" : duration(left);
}

export const silenceWarning = ({ stalled_seconds: stalled }) =>
  stalled && callout("warn", h("strong", {}, `This run's process has been silent for ${duration(stalled)}.`), " It may be suspended.");

/** A running run is always a little ahead of its audit. */
export function auditWords({ audit_verdict: verdict, audit, status }) {
  if (verdict === "outdated" && status === "running" && audit && !audit.changed) return "passed so far";
  return { passed: "✓ passed", failed: "✗ failed", outdated: "out of date", none: "not yet" }[verdict] ?? verdict ?? "checking…";
}

export const findingPlace = (round, client) => [round != null && `round ${round}`, client != null && `client ${client}`].filter(Boolean).join(", ");

/** Why the curves say nothing of this run's weights, if so. */
export function curvesUnused({ uses_difficulty: uses, score_of: of }) {
  if (uses === false) return "This arm's weights do not use difficulty.";
  return uses && of === "bounds" ? "This arm puts difficulty itself in the score, and does not use the curves." : "";
}

/** Names the rule, unless the arm has another. */
export const ruleWords = ({ rule, gated, uses_difficulty: uses }) =>
  rule === "sgda" ? `The weights come from ${gated && uses ? "" : "a reduced form of "}${SGDA}. ` : "";

export const breachWords = (run) => `Outside the limit for: ${run.health_breached.map(markWords).join(", ")}`;

/** A run that ended before any round counted will never be judged. */
export const healthWords = ({ health, status }) => (health === "too early" && status === "completed" ? "too short" : health);
