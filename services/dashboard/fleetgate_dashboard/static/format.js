// Numbers and names, for people. The API and the CSV files have them unrounded.

import { badge } from "./dom.js";

export const NONE = "–";

/** With a true minus sign, and no sign on a value that rounds to zero. */
function written(value, digits, signDisplay) {
  const key = `${digits}${signDisplay}`;
  const style = { minimumFractionDigits: digits, maximumFractionDigits: digits, signDisplay, roundingMode: "halfEven" };
  formats[key] ??= new Intl.NumberFormat("en", style);
  // From the float's own digits, so that it rounds as the server's sentences do.
  return value == null ? NONE : formats[key].format(value.toFixed(30)).replace("-", "−");
}
const formats = {};

export const fixed = (value, digits = 3) => written(value, digits, "negative");
export const signed = (value, digits = 3) => written(value, digits, "exceptZero");
/** A weight that the gate has all but shut out is still not zero. */
export const weight = (value) => (value > 0 && value < 1e-3 ? value.toExponential(1).replace("-", "−") : fixed(value, 4));
export const percent = (value, digits = 0) => (value == null ? NONE : `${fixed(100 * value, digits)}%`);
/** So many decimals, or as many more as it takes to tell each of the values from its limit. */
export function digitsApart(values, limit, digits) {
  const alike = (value) => value !== limit && fixed(value, digits) === fixed(limit, digits);
  while (digits < 12 && values.some(alike)) digits++;
  return digits;
}
/** A gap, which is never rounded to nothing. */
export const gap = (value, digits) => fixed(value, digitsApart([value], 0, digits));
export const tick = (value) => String(Number(value.toPrecision(6))).replace("-", "−");
export const counted = (number, thing) => `${fixed(number, 0)} ${thing}${number === 1 ? "" : "s"}`;
export const listed = (words) => [words.slice(0, -1).join(", "), words.at(-1)].filter(Boolean).join(" and ");
export const capital = (text) => text[0].toUpperCase() + text.slice(1);
export const sentence = (text) => capital(text) + (/[.?]$/.test(text) ? "" : ".");

export function duration(seconds) {
  if (seconds == null) return NONE;
  if (seconds < 90) return `${fixed(seconds, 0)} s`;
  if (seconds < 5400) return `${fixed(seconds / 60, 0)} min`;
  return seconds < 48 * 3600 ? `${fixed(seconds / 3600, 1)} h` : `${fixed(seconds / 86400, 1)} days`;
}

const moments = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
export const moment = (iso) => (Date.parse(iso) ? moments.format(new Date(iso)) : NONE);

/** The API's names for the rates, labels and flags. They are set as a view opens, since they depend on its run's task. */
export const WORDS = { rates: {}, marks: {} };
export const rateWords = (rate) => WORDS.rates[rate].words;
export const rateWithId = (rate) => `${capital(rateWords(rate))} (${WORDS.rates[rate].id})`;
export const markWords = (mark) => WORDS.marks[mark] ?? mark;
export const markWithId = (mark) => (mark in WORDS.marks ? `${markWords(mark)} (${mark})` : mark);
export const armName = ({ arm, arm_alias: alias }) => (alias && alias !== arm ? `${alias} (${arm})` : arm);
export const capName = (run) => (run?.generic_cost ? "Cost cap" : "Collision cap");
export const SGDA = "safety-gated, difficulty-aware aggregation (SGDA)";
export const CONDITIONS = { reward: "reward", cost: "unsafe episodes", hard_cost: "unsafe episodes in the hard scenarios" };
/** Opening a run adds `agg` and `avg`, which depend on its defences and its privacy. */
export const CANDIDATES = { prev: "previous model", ft: "fine-tuned model", candidate: "candidate for release", personal: "personal model", global: "global model" };
/** A release test names each release by its place in the run, and a personal test both its models by their client. */
export const modelName = (name) => CANDIDATES[name.split("_")[0]] ?? "release";
/** Whom a candidate was tested against. */
export const rivalOf = (candidate) => ({ candidate: "release", personal: "global" })[candidate] ?? "prev";

const OUTCOMES = {
  RELEASE: ["good", "✓ released"],
  ROLLBACK: ["bad", "↩ rolled back"],
  WORSE: ["warn", "✗ worse"],
  NO_GAIN: ["", "no gain"],
  UNDECIDED: ["", "? undecided"],
};
export const TESTED = ["sr", "cr", "c_ind"];
const FINDINGS = { held: ["good", "✓ held"], open: ["", "? open"], worse: ["bad", "✗ worse"], free: ["", "free"] };
export const findingCell = (rate, against, finding) => [`${fixed(rate)} / ${fixed(against)} `, badge(...FINDINGS[finding])];
export const outcomeSign = (outcome) => ({ RELEASE: "✓", ROLLBACK: "↩", WORSE: "✗" })[outcome] ?? "○";
export const outcomeWords = (outcome) => OUTCOMES[outcome][1].replace(/^\W+/, "");
export const outcomeBadge = (outcome) => outcome && badge(...OUTCOMES[outcome]);

const MEANINGS = {
  ACCEPT: "The round took the arm's own merge of the clients' models",
  FALLBACK: "That merge failed or was barred, and a plainer one passed",
  REVERT: "No merge passed, so the round kept the previous model",
  FT_APPLIED: "The model that the label took was then fine-tuned, so the hash is new even in a round that reverted",
  FT_ROLLBACK: "The fine-tuned model did not pass, and was dropped",
  WEIGHT_COLLAPSE: "The weights fell on too few clients even at the lowest sharpness. An arm that tests its models then bars the weighted average",
  PARTIAL: "The round went without some clients",
  DROPOUT: "The masked sum went without some clients, whose updates never came",
  SUM_REFUSED: "A client spoilt the masked sum, and masking hides which. The round took no step from the clients' updates",
  BUDGET_SPENT: "Retries had spent the budget of privacy. The round took no step from the clients' updates",
  UNCONDITIONAL: "In this arm the tests are run, and decide nothing",
  SELECTION_TIED: "Every client is as near the mean as every other, so lots alone chose among the least used",
  EMA_STALE_RESET: "A client that had missed a refit came back, and its averages restarted",
  MULTIPLIER_RESET: "A client lost its Lagrange multiplier, and started a new one",
  OWN_SCENARIO: "A site trained on a scenario of its own",
  FIT_SUPPORT_WEAK: "Many clients lie outside the range of difficulty that was fitted",
  FIT_FALLBACK: "That rate lacked the expected trend in difficulty",
  FIT_WEAK: "Difficulty explains little of that rate",
};
/** What an arm without an acceptance test does with the uploads. */
export function withoutTests({ merge, rule, participation, personal, tests_releases: later }) {
  if (personal) return "Each round's merged model is the next working model, and each client has a personal one beside it. Only a model that passes its test is handed out.";
  if (later && merge === "none") return "This arm never averages: each client keeps a model of its own. The release test judges them together.";
  if (later && participation === "pooled") return "This arm has one learner, at client 0, on all the scenarios. Only a model that passes the release test is handed out.";
  if (later) return "Each round's merged model is the next working model. Only a model that passes the release test is handed out.";
  if (merge === "none") return "This arm never averages: each client keeps a model of its own, untested.";
  if (participation === "pooled") return "This arm has one learner, at client 0, on all the scenarios. Its model is published untested.";
  if (merge === "own") return "This arm has no acceptance test: each round publishes the model from your own merge or optimiser, untested.";
  return `This arm has no acceptance test: each round publishes its ${CANDIDATES[rule === "fedavg" ? "avg" : "agg"]}, untested.`;
}
/** A curve's flag ends in its rate's letter, and means the same for each. */
export const markMeaning = (mark) => MEANINGS[mark.replace(/_[SCV]$/, "")] ?? markWords(mark);
export const markHint = (mark) => `${markMeaning(mark)} (${mark})`;
export const flagBadge = (flag) => badge(flag === "FT_APPLIED" ? "flag" : "flag warn", markWords(flag), markHint(flag));
export const labelBadge = (label) => (label ? badge(label, markWords(label), markHint(label)) : badge("", "untested"));
export const passBadge = (passed) => (passed == null ? NONE : passed ? badge("good", "✓ passes") : badge("bad", "✗ fails"));

const STATUSES = {
  created: ["", "○"],
  running: ["good", "▶"],
  completed: ["", "✓"],
  interrupted: ["warn", "‖"],
  diverged: ["bad", "✗"],
  failed: ["bad", "✗"],
  unreadable: ["bad", "?"],
};
export const statusBadge = ({ status, stalled_seconds: stalled }) =>
  stalled ? badge("warn", "! silent") : badge(STATUSES[status][0], `${STATUSES[status][1]} ${status}`);
