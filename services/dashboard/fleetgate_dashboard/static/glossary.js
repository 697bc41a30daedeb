// "What the words mean": the terms that a heading has no room to explain, each with its id in the method.

import { facts, fill } from "./dom.js";
import { SGDA, capName, capital, markMeaning, markWithId, rateWithId } from "./format.js";

function rates(run) {
  const driving = !run || run.task === "driving";
  const success = [rateWithId("sr"), `The share of episodes ${driving ? "in which the car arrived" : "that reached their goal"}.`];
  if (run?.generic_cost) return [success, [rateWithId("cr"), "The share with a cost on any step."], [rateWithId("c_ind"), "In this task, the same share."]];
  return [
    success,
    [rateWithId("cr"), `The share with a collision.${run ? "" : " In a task with a generic cost, that of episodes with a cost."}`],
    [rateWithId("v"), `Unsafe without a collision${driving ? ": off-road, or a near miss" : ""}. Such an episode may still succeed.`],
    [rateWithId("c_ind"), "Collisions and other unsafe episodes together."],
  ];
}

const terms = (run) => [
  ["Arm", "A way to train: how clients learn, and how their models are merged."],
  ["Starting model (theta_0)", "The model before round 0. Each round makes the next working model; the release is the one that is handed out."],
  ["Difficulty (D)", "How hard a client's scenario is: 0 is easy, and 1 is hard."],
  ["Score", "How well and how safely a client did, usually beside what its difficulty predicts."],
  ["Weight", `A client's part in the merged model. In ${SGDA} it grows with the client's score, and its gate shuts out the unsafe.`],
  [`${capName(run)} (c_max)`, "A client's gate closes as its rate nears and passes this, whatever its difficulty."],
  ["Sharpness (beta)", "How strongly a better score raises a weight."],
  ["Effective clients (exp(H))", "How many clients, weighted equally, would spread the weight as widely."],
  ["Multiplier (lambda)", "How heavily a client's learner counts safety against reward."],
  ["Acceptance test (PASS)", "In some arms, each round's new models must be shown to be no worse than the previous one."],
  ...["ACCEPT", "FALLBACK", "REVERT"].map((label) => [capital(markWithId(label)), `${markMeaning(label)}.`]),
];

/** `run` is that of the view, if it has one. */
export function showGlossary(run) {
  const box = document.getElementById("glossary");
  box.hidden = false;
  fill(box.lastElementChild, () => facts([...rates(run), ...terms(run)]));
}

export const hideGlossary = () => (document.getElementById("glossary").hidden = true);
