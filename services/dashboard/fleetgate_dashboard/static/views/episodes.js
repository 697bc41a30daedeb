// A round's acceptance episodes, a candidate beside the previous model, from those on which they differ.

import { clientPath, query, roundPath } from "../api.js";
import { badge, button, callout, choice, h, link, row, tile } from "../dom.js";
import { CANDIDATES, capital, counted, fixed, listed, modelName, rivalOf, sentence, signed } from "../format.js";
import { Table, csv, number, pager, prose, text } from "../table.js";

const PAGE = 50;
const ENDINGS = { success: "arrived", collision: "collided", offroad: "left the road", timeout: "timed out" };
const OWN_ENDINGS = { ...ENDINGS, success: "succeeded", failure: "failed" };
export const DIFFERENCES = { unsafe: "safety", outcome: "outcome", reward: "reward only", none: "nothing" };

export function resultBadge({ outcome, proximity, unsafe }, { task } = {}) {
  const own = task && task !== "driving" && task !== "jump";
  const nearMiss = unsafe && outcome !== "collision" && outcome !== "offroad";
  const cause = own ? (proximity ? "a violation" : "a cost") : "a near miss";
  const [tone, sign] = nearMiss ? ["warn", "△"] : unsafe ? ["bad", "✗"] : outcome === "success" ? ["good", "✓"] : ["", "○"];
  return badge(tone, `${sign} ${(own ? OWN_ENDINGS : ENDINGS)[outcome]}${nearMiss ? `, with ${cause}` : ""}`);
}

/** One model's half of a row of the list. */
export const sideOf = (episode, side) =>
  Object.fromEntries(["outcome", "proximity", "unsafe", "reward", "steps"].map((name) => [name, episode[`${side}_${name}`]]));

/** Which test the address asks for: a candidate's, or that of a client's personal model. */
export const askedTest = ({ search }) => ({ candidate: search.get("candidate"), client: search.get("client") });

export const listAddress = (path, which, rank = 0) =>
  `${path}/episodes${query({ ...which, offset: rank - (rank % PAGE) || null })}`;

/** `to` gives the address for another candidate. */
export const candidateChoice = (view, { candidate, candidates, client }, to) =>
  client == null && choice("Candidate", Object.fromEntries(candidates.map((name) => [name, `${capital(CANDIDATES[name])} (${name})`])), candidate, (name) => view.go(to(name)));

export const ownerStep = (view, round, client) => (client == null ? [] : [[`Client ${client}`, clientPath(view.run.key, round, client)]]);

function caveat({ obstacle, pruned }) {
  if (obstacle) return callout("warn", sentence(obstacle));
  return pruned.length > 0 && callout("warn", `The ${listed(pruned.map(modelName))} was pruned, so a replay shows only the other.`);
}

export default async function showEpisodes(view, { round }) {
  const path = roundPath(view.run.key, round);
  view.locate([`Round ${round}`, path], ["Episodes"]);
  const test = await view.get(`${path}/acceptance`, askedTest(view));
  const { candidate, client, differing, obstacle } = test;
  const which = { candidate, client };
  view.locate([`Round ${round}`, path], ...ownerStep(view, round, client), ["Episodes"]);
  const [name, rival] = [candidate, rivalOf(candidate)].map(modelName);
  const address = (episode) => `${path}/episodes/${episode}${query(which)}`;
  const first = await view.get(`${path}/episodes`, { ...which, limit: 1 });
  // The twin is cheap to start, and is then ready by the time that an episode is chosen.
  if (test.engine === "twin" && !obstacle) view.get(`${path}/episodes/${first.items[0].episode}/replay`, which).catch(() => null);
  view.panel({
    draw: () => [
      h("div", { class: "row apart" },
        h("h1", {}, `${client == null ? `Round ${round}` : `Client ${client}`}: the ${name} beside the ${rival}`),
        row(
          candidateChoice(view, test, (other) => listAddress(path, { candidate: other })),
          button(!obstacle && address(first.items[0].episode), "▶ Replay the most different"),
        ),
      ),
      caveat(test),
      h("dl", { class: "tiles" },
        tile(`Only the ${name} was unsafe`, fixed(test.only_candidate_unsafe, 0), `of ${counted(test.episodes, "episode")}, engine ${test.engine}`),
        tile(`Only the ${rival} was unsafe`, fixed(test.only_prev_unsafe, 0), view.run.task === "driving" ? "a collision, leaving the road or a near miss" : "a cost on any step"),
        tile("Another outcome", fixed(differing.outcome, 0), "both safe, or both unsafe"),
        tile("The same outcome", fixed(differing.reward + differing.none, 0), `${fixed(differing.none, 0)} with the same reward too`),
      ),
    ],
  });

  const offset = () => Math.min(Math.max(Number.parseInt(view.search.get("offset"), 10) || 0, 0), test.episodes - 1);
  const table = new Table("Acceptance episodes", [
    text("Episode", null, ({ episode }) => (obstacle ? `Episode ${episode}` : link(address(episode), `Episode ${episode}`))),
    prose("Scenario", "scenario"),
    text("They differ in", null, (episode) => DIFFERENCES[episode.differs]),
    text(capital(name), null, (episode) => resultBadge(sideOf(episode, "candidate"), view.run)),
    text(capital(rival), null, (episode) => resultBadge(sideOf(episode, "prev"), view.run)),
    number(`Reward of the ${name}`, "candidate_reward", 2),
    number(`Reward of the ${rival}`, "prev_reward", 2),
    number("Gap", "reward_gap", 2, signed),
  ], { sorts: false, tall: true });
  view.panel({
    title: "Episodes",
    about: "Both models played each on the same seed. First come those in which only one was unsafe, then other outcomes, then the largest gaps in reward.",
    tools: csv(`${path}/episodes`, "the episodes", which),
    version: offset,
    load: () => view.get(`${path}/episodes`, { ...which, offset: offset(), limit: PAGE }),
    draw: (page) => [pager(page.offset, PAGE, page.total, (to) => view.choose("offset", to || null)), table.show(page.items)],
  });
}
