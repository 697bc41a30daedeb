// A run's present state: the head of its page, its health, its audit, and which clients are alive.

import { clientPath, roundPath, runPath } from "../api.js";
import { badge, bullets, callout, code, facts, h, link, note, row, state, tile } from "../dom.js";
import { NONE, armName, capital, counted, digitsApart, duration, fixed, listed, markHint, markWords, moment, percent, rateWords, sentence, statusBadge, weight } from "../format.js";
import { Table, csv, number, phrase, prose, text, withId } from "../table.js";
import { always } from "../view.js";
import { auditWords, breachWords, findingPlace, healthWords, powerWarning, progress, silenceWarning, timeLeft } from "./parts.js";
import { currentRelease, releaseSummary } from "./release_summary.js";
import { barredBadge, currentTrust, privacyNotice, privacyTile, suspectBadge, suspectsNotice } from "./trust.js";

const MOST_FINDINGS = 10;
const PRESENCE = { training: ["good", "▶"], idle: ["", "✓"], silent: ["bad", "✗"], "never heard": ["warn", "?"] };

function stateNotice(run) {
  const resume = [" Finished rounds are kept, and ", code("fleetgate resume"), " continues it."];
  const said = (tone, title, ...more) => callout(tone, h("strong", {}, title), run.reason && ` ${sentence(run.reason)}`, more);
  const waiting = run.waiting_for.length > 0 && ` It is waiting for ${listed(run.waiting_for)}.`;
  const queued = run.waiting_for[0] !== "someone to resume it";
  return {
    created: () => said("", "This run has not started.", waiting),
    failed: () => said("bad", `This run failed in round ${run.rounds_done}.`, queued ? waiting : resume),
    interrupted: () => said("warn", `This run was interrupted in round ${run.rounds_done}.`, queued ? waiting : resume),
    diverged: () => said("bad", "This run diverged.", " That is a result: its last working model is final."),
    completed: () => run.reason && said("warn", "This run completed, with a remark."),
    running: () => silenceWarning(run),
  }[run.status]();
}

function auditFindings({ key, audit }) {
  if (!audit?.findings.length) return null;
  const place = ({ round, client }) =>
    round != null && [link(client == null ? roundPath(key, round) : clientPath(key, round, client), capital(findingPlace(round, client))), ": "];
  const lines = audit.findings.slice(0, MOST_FINDINGS).map((finding) => [place(finding), finding.message]);
  const [tone, title] = audit.verdict === "failed" ? ["bad", "does not bear out these records"] : ["warn", "is incomplete"];
  return callout(tone, h("strong", {}, `The audit ${title}.`), bullets(lines));
}

function auditTile(run) {
  const { audit, rounds_done: done } = run;
  if (!audit) return tile("Audit", auditWords(run), run.audit_verdict && ["See ", code("fleetgate audit")]);
  const reach = audit.rounds_audited < done ? `${audit.rounds_audited} of ${done} rounds` : counted(audit.rounds_audited, "round");
  const error = audit.e_inf == null ? "" : `; greatest error in a weight ${audit.e_inf ? audit.e_inf.toExponential(0).replace("-", "−") : 0}`;
  const place = findingPlace(run.audit_round, run.audit_client);
  return tile("Audit", auditWords(run),
    place && h("div", {}, `First at ${place}`),
    audit.changed && h("div", {}, sentence(`${audit.changed} has changed since`)),
    reach, error, !audit.independent && "; not independent, with your own rule",
    audit.note ? h("div", {}, sentence(audit.note)) : audit.audited && h("div", {}, `As of ${moment(audit.audited)}`),
  );
}

function healthTile(run) {
  const [figure, more] = {
    healthy: ["✓ healthy", `${run.accepts} ${markWords("ACCEPT")}, ${run.fallbacks} ${markWords("FALLBACK")}, ${run.reverts} ${markWords("REVERT")}`],
    unhealthy: ["! unhealthy", breachWords(run)],
    "too early": [healthWords(run), `Rounds count from round ${run.health_from_round}`],
    untested: [NONE, run.server_ops ? "This arm's tests decide nothing" : "This arm gives its rounds no labels"],
  }[run.health];
  return tile("Training health", figure, more);
}

export function heading(view) {
  const audited = () => view.latest(view.home) ?? view.run;
  const parts = [currentRelease(view), currentTrust(view)];
  view.panel({
    version: () => [view.run, audited()],
    load: () => Promise.all(parts.map((part) => part())),
    draw([release, trust]) {
      const { run } = view;
      const engines = run.engine + (run.accept_engine === run.engine ? "" : ` (acceptance in ${run.accept_engine})`);
      const pace = run.steps_per_second ? `, ${fixed(run.steps_per_second, 0)} steps/s` : "";
      const rates = capital(["sr", "cr"].map((rate) => `${rateWords(rate)} ${fixed(run[rate], 2)}`).join(", "));
      return [
        h("div", {},
          h("h1", {}, run.name, statusBadge(run)),
          note(`Arm ${armName(run)} · ${counted(run.clients, "client")} · seed ${run.seed} · ${engines} · created ${moment(run.created)}`),
        ),
        h("div", { class: "stack" },
          suspectsNotice(run, trust?.suspects, trust),
          releaseSummary(run, release),
          stateNotice(run),
          auditFindings(audited()),
          h("dl", { class: "tiles" },
            tile("Rounds", `${run.rounds_done} of ${run.rounds}`, progress(run)),
            run.status === "running" && tile("Time left", timeLeft(run), run.phase, pace),
            run.c_ind != null && tile("Working model", `${fixed(run.c_ind, 2)} unsafe`, rates),
            healthTile(run),
            privacyTile(trust),
            auditTile(audited()),
          ),
          privacyNotice(trust),
          powerWarning(run.pass_power),
        ),
      ];
    },
  });
}

function fleet(run, clients) {
  if (!clients[0].state) {
    const absent = clients.filter((client) => run.rounds_done && client.weight == null).map((client) => `${client.client_id}`);
    const away = run.participation === "everyone" ? "Absent from" : "This arm does not call on every client. Not in";
    const last = absent.length ? `${away} the last round: client ${listed(absent)}.` : "All took part in the last round.";
    return note(run.status === "running" ? "There is no word of the clients." : "Clients are watched only while the run is running.", run.rounds_done > 0 && ` ${last}`);
  }
  const groups = Map.groupBy(clients, (client) => client.state);
  const kinds = Object.keys(PRESENCE).filter((kind) => groups.has(kind));
  const alive = clients.filter((client) => client.state === "training" || client.state === "idle").length;
  const mark = (kind, words) => badge(PRESENCE[kind][0], `${PRESENCE[kind][1]} ${words}`, kind);
  return [
    h("div", { class: "row" }, h("strong", {}, `${alive} of ${clients.length} alive`), kinds.map((kind) => mark(kind, `${groups.get(kind).length} ${kind}`))),
    h("div", { class: "fleet" }, clients.map((client) => mark(client.state, client.client_id))),
  ];
}

export function clientsPanel(view) {
  const { key, noisy } = view.run;
  const path = `${runPath(key)}/clients`;
  const name = ({ client_id: id, last_round: round }) => (round == null ? `Client ${id}` : link(clientPath(key, round, id), `Client ${id}`));
  const presence = (client) => (client.state === "silent" ? `silent for ${duration(client.silent_seconds)}` : (client.state ?? NONE));
  const table = new Table("Clients", [
    text("Client", "client_id", (client) => row(name(client), client.suspect && suspectBadge(), client.barred && barredBadge())),
    prose("Scenario", "scenario", (client) => client.scenario ?? "its site's own"),
    view.run.vehicles.length > 1 && phrase("Vehicle", "vehicle"),
    withId("D", number("Difficulty", "d")),
    view.run.status !== "completed" && text("Now", "state", presence),
    number("Rounds present", "rounds_present", 0),
    number("Mean weight", "mean_weight", null, weight),
    number("Latest weight", "weight", null, weight),
    !noisy && number("Gate", "gate"),
    !noisy && number("Multiplier", "lambda_local"),
  ]);
  const trusted = currentTrust(view);
  view.panel({
    title: "Clients",
    tools: [csv(path, "clients"), csv(`${runPath(key)}/client-records`, "the clients' records", {}, "CSV of every round")],
    version: () => (view.run.status === "running" ? always() : [view.run.status, view.run.rounds_done, view.run.barrings]),
    load: () => Promise.all([view.all(path), trusted()]),
    draw: ([clients, trust]) => [fleet(view.run, clients), trust?.absence_words.length > 0 && bullets(trust.absence_words), table.show(clients)],
  });
}

export function healthPanel(view) {
  view.panel({
    title: "Training health",
    about: `How often the server took what the clients made, from round ${view.run.health_from_round} on.`,
    span: 5,
    version: () => view.run.health_marks,
    draw() {
      const { health, health_marks: marks, health_breached: breached, creditable } = view.run;
      if (health === "untested" && view.run.server_ops) return state("This arm accepts whatever its tests show, so its labels are not counted.");
      if (health === "untested") return state("This arm has no acceptance test, so it has no labels to count.");
      if (health === "too early") return state(view.run.status === "completed" ? "The run ended before that round." : "No round counts yet.");
      const verdict = ({ share, limit, limit_is: side, breached }) => [
        badge(breached ? "warn" : "good", `${breached ? "!" : "✓"} ${percent(share, breached ? digitsApart([100 * share], 100 * limit, 0) : 0)}`),
        ` should be at ${side === "floor" ? "least" : "most"} ${percent(limit)}`,
      ];
      const thresholds = Object.entries(creditable).map(([share, met]) => `${met ? "met" : "not met"} at ${share}`);
      return [
        facts(marks.map((mark) => [h("span", { title: markHint(mark.mark) }, capital(markWords(mark.mark))), verdict(mark)])),
        breached.includes("ACCEPT") &&
          callout("warn", `With so few rounds accepted, a result may not be credited to the weighting rule (${thresholds.join(", ")}).`),
      ];
    },
  });
}

export function identityPanel(view) {
  view.panel({
    title: "What this run is",
    span: 7,
    version: () => view.run.model_sha256,
    draw() {
      const { run } = view;
      const departures = Object.entries(run.departures).map(([name, value]) =>
        Array.isArray(value) ? `${name}=${value.length} of your own` : `${name}=${JSON.stringify(value)}`,
      );
      return facts([
        ["Run id", code(run.run_id)],
        [run.merge === "none" ? "Latest list of the clients' models" : "Working model", code(run.model_sha256)],
        ["Config", code(run.config_sha256)],
        ["Learner", run.learner],
        ["Departures from the protocol", departures.length ? code(departures.join(", ")) : "none"],
      ]);
    },
  });
}
