// Suspects, barred clients and privacy, wherever a view shows them.

import { clientPath } from "../api.js";
import { badge, bullets, callout, code, h, link, note, tile } from "../dom.js";
import { counted, fixed, tick } from "../format.js";
import { whenChanged } from "./parts.js";

const MOST_SUSPECTS = 10;

export const currentTrust = (view) => whenChanged(view, "trust", ({ rounds_done: done, status, barrings }) => [done, status, barrings]);

export const suspectBadge = (text = "suspect") => badge("bad", `! ${text}`);
export const barredBadge = () => badge("warn", "barred");

/** With `trust`, it also says who is barred, and how to bar the others. */
export function suspectsNotice(run, suspects, trust) {
  if (!suspects?.length) return null;
  const barred = (client) => trust?.barred.some((each) => each.client === client);
  const lines = suspects.slice(0, MOST_SUSPECTS).map(({ client, round, words }) =>
    [words, " ", link(clientPath(run.key, round, client), `Client ${client} in round ${round}`), " ", barred(client) && barredBadge()],
  );
  const open = trust && !["completed", "diverged"].includes(run.status) && suspects.some(({ client }) => !barred(client));
  return callout("bad",
    h("strong", {}, counted(suspects.length, "suspect")),
    bullets(lines),
    suspects.length > MOST_SUSPECTS && note("The table of clients marks the rest."),
    open && note("A suspect goes on taking part, with at most an equal share, until ", code("fleetgate bar"), " keeps it out."),
  );
}

export const privacyNotice = (trust) => trust?.privacy_words.length > 0 && callout("", trust.privacy_words.join(" "));

export function privacyTile({ privacy: budget, secure_aggregation: masked } = {}) {
  if (!budget) return masked && tile("Privacy", "masked", "Without noise, so with no budget");
  const bar = h("progress", { value: budget.epsilon, max: budget.target_epsilon, "aria-label": "Budget spent" });
  return tile("Privacy budget spent", `ε ${fixed(budget.epsilon, 2)} of ${tick(budget.target_epsilon)}`, bar, masked ? "Updates are masked" : "Updates are not masked");
}
