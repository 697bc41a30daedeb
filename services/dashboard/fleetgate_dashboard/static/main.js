// Finds the view for the address, and keeps it current.

import { ApiError, get } from "./api.js";
import { callout, code, fill, h, link, note, state } from "./dom.js";
import { CANDIDATES, WORDS, sentence } from "./format.js";
import { hideGlossary, showGlossary } from "./glossary.js";
import { place, recall, remember, returnTo } from "./place.js";
import { View, trouble } from "./view.js";

const POLL_MS = 2000;
const WITHOUT_AUDIT = { audit: false }; // which may be slow, and is asked for where it is shown
const RUN = "/runs/(?<run>[^/]+)";
const ROUND = `${RUN}/rounds/(?<round>\\d+)`;
// An address, the module of its view, and whether that needs every round's clients.
const ROUTES = [
  ["(/runs)?", "runs"],
  [RUN, "run", true],
  [`${RUN}/releases`, "releases"],
  [`${RUN}/failures`, "failures"],
  [ROUND, "round"],
  [`${ROUND}/clients/(?<client>\\d+)`, "client", true],
  [`${ROUND}/episodes`, "episodes"],
  [`${ROUND}/episodes/(?<episode>\\d+)`, "episode"],
  ["/peer-runs/(?<run>[^/]+)(/rounds/(?<round>\\d+))?", "peer_run"],
];

const root = document.getElementById("view");
const wordings = {}; // by whether the task has a generic cost
let current;

const routeOf = (path) => ROUTES.find(([pattern]) => path.match(`^${pattern}/?$`));

function go(href) {
  remember("place", place());
  // The next round, client or episode opens as this one was left.
  const alike = routeOf(new URL(href, location).pathname) === routeOf(location.pathname);
  history.pushState(alike ? history.state : null, "", href);
  if (!alike) scrollTo(0, 0);
  root.focus({ preventScroll: true });
  open({ followed: true });
}

function route() {
  const [pattern, name, needsClients] = routeOf(location.pathname) ?? [];
  if (!name) throw new ApiError("not-found", `there is no page at ${location.pathname}. A run's page is at /runs/ and its name`);
  const { run, ...numbers } = location.pathname.match(`^${pattern}/?$`).groups ?? {};
  const where = Object.fromEntries(Object.entries(numbers).map(([part, text]) => [part, Number.isSafeInteger(Number(text)) ? Number(text) : text]));
  return { run, name, needsClients, where };
}

async function build(view) {
  const { run, name, needsClients, where } = route();
  // The server reads a large run while the browser reads the chart library.
  view.home = run && `/${location.pathname.split("/")[1]}/${run}`;
  const asked = run && view.get(view.home, WITHOUT_AUDIT);
  if (needsClients) view.get(`/runs/${run}/series/weight`, { limit: 1 }).catch(() => null);
  const missing = () => Promise.reject(new ApiError("offline", "its scripts could not be loaded, so reload this page"));
  const [found, module] = await Promise.all([asked, import(`./views/${name}.js`).catch(missing)]);
  const generic = found?.generic_cost ?? false;
  wordings[generic] ??= await view.get("/words", { generic_cost: generic });
  view.signal.throwIfAborted();
  view.run = found;
  Object.assign(WORDS, wordings[generic]);
  Object.assign(CANDIDATES, found?.candidate_names);
  if (name === "peer_run") hideGlossary(); // whose terms are not a peer run's
  else showGlossary(found);
  await module.default(view, where);
}

/** Whether the folder now holds another run, or rounds were taken back. */
const replaced = (was, is) =>
  was.created !== is.created || was.run_id !== is.run_id || is.rounds_done < was.rounds_done ||
  (is.rounds_done === was.rounds_done && is.model_sha256 !== was.model_sha256);

/** `followed` is whether a link led here; `refusal` is what to say if the reader is not signed in. */
async function open({ followed, refusal } = {}) {
  current?.close();
  const view = (current = new View(root, go));
  root.setAttribute("aria-busy", "true");
  root.replaceChildren(state("Loading…"));
  view.locate();
  let built = false;
  let lastRead;
  while (!view.signal.aborted) {
    let outage;
    try {
      if (!built) {
        await build(view);
        built = true;
      } else if (view.run) {
        const run = await view.get(view.home, WITHOUT_AUDIT);
        if (replaced(view.run, run)) return open();
        view.run = run;
      }
      await view.update();
      if (!lastRead && !view.signal.aborted) {
        if (recall("place")) returnTo(recall("place"));
        if (followed || !recall("place")) view.subject?.scrollIntoView({ block: "nearest" });
      }
      lastRead = new Date();
    } catch (error) {
      if (view.signal.aborted) return;
      if (error.kind === "token") return signIn(refusal);
      if (!(error instanceof ApiError)) reportError(error);
      if (!built) fill(root, () => [trouble(error), h("p", {}, link("/", "All runs"))]);
      if (built || error.isOutage) outage = error;
    }
    if (view.signal.aborted) return;
    fill(document.getElementById("outage"), () => outage && explainOutage(outage, lastRead));
    root.setAttribute("aria-busy", "false");
    await nextTurn(view.signal);
  }
}

function explainOutage(error, lastRead) {
  const title = { "store-down": "The store is down.", offline: "The dashboard is out of reach." }[error.kind];
  const since = lastRead ? ` This page shows what was read by ${lastRead.toLocaleTimeString()}.` : "";
  return [h("strong", {}, title ?? "This page is no longer current."), ` ${sentence(error.message)}${since} Trying again.`];
}

/** A hidden tab asks for nothing. */
async function nextTurn(signal) {
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  while (document.hidden && !signal.aborted) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/** Exchange a token for the cookie. Returns why not, or null. */
async function beginSession(token) {
  const headers = { Authorization: `Bearer ${token.trim().replace(/[^!-~]/g, "?")}` };
  const response = await fetch("/session", { method: "POST", headers }).catch(() => null);
  if (response?.ok) return null;
  return response ? "That is not this dashboard's token." : "The dashboard does not answer.";
}

async function signOut() {
  const response = await fetch("/session", { method: "DELETE" }).catch(() => null);
  if (response?.ok) signIn();
  else alert("You are still signed in, since the dashboard does not answer.");
}

function signIn(why) {
  current.close();
  const field = h("input", { type: "password", autocomplete: "current-password", required: true });
  const refusal = h("div", { role: "alert" }, why && callout("bad", why));
  async function submit(event) {
    event.preventDefault();
    const failure = await beginSession(field.value.replace(/^\s*https?:.*#token=/, ""));
    if (failure) fill(refusal, () => callout("bad", failure));
    else start();
  }
  root.replaceChildren(
    h("form", { class: "panel stack sign-in", onsubmit: submit },
      h("h1", {}, "Sign in"),
      note("Open or paste the link that ", code("fleetgate dashboard"), " printed as it started. If it was given a token, enter that."),
      h("label", {}, "Token", field),
      refusal,
      h("button", {}, "Sign in"),
    ),
  );
  for (const id of ["about", "outage", "faults"]) document.getElementById(id).replaceChildren();
  hideGlossary();
  root.setAttribute("aria-busy", "false");
  document.title = "Sign in · Fleetgate";
  fill(document.getElementById("trail"), () => null);
  field.focus();
}

async function start() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token != null) history.replaceState(history.state, "", location.pathname + location.search);
  const failure = token != null && (await beginSession(token));
  open({ refusal: failure && "That link does not sign in. Each start of the dashboard prints a new one." });
  const about = await get("/about").catch(() => null);
  fill(document.getElementById("about"), () => about && [
    h("span", {}, about.place),
    link("/openapi.json", "API"),
    h("button", { onclick: signOut }, "Sign out"),
  ]);
}

document.addEventListener("click", (event) => {
  const target = event.target.closest("a[href]");
  const plain = !(event.button || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
  if (!plain || !target || !/^\/($|\?|(peer-)?runs\/)/.test(target.getAttribute("href"))) return;
  event.preventDefault();
  go(target.href);
});
// The previous and the next round, or client, from anywhere on the page.
document.addEventListener("keydown", (event) => {
  const rel = { "[": "prev", "]": "next" }[event.key];
  if (rel && !event.metaKey && !event.target.matches("input:not([type=range], [type=checkbox])")) root.querySelector(`a[rel=${rel}]`)?.click();
});
document.querySelector(".skip").addEventListener("click", (event) => {
  event.preventDefault();
  root.focus();
});
history.scrollRestoration = "manual";
addEventListener("beforeunload", () => remember("place", place()));
// Also when a link that signs in is pasted into this tab.
addEventListener("popstate", start);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => open());
start();
