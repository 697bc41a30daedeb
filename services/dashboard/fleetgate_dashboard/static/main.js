// Finds the view for the address, and keeps it current.

import { ApiError, get, runPath } from "./api.js";
import { callout, fill, h, link, note, state } from "./dom.js";
import { sentence } from "./format.js";
import { View, trouble } from "./view.js";
import showClient from "./views/client.js";
import showEpisode from "./views/episode.js";
import showEpisodes from "./views/episodes.js";
import showRound from "./views/round.js";
import showRun from "./views/run.js";
import showRuns from "./views/runs.js";

const POLL_MS = 2000;
const RUN = "/runs/(?<run>[^/]+)";
const ROUND = `${RUN}/rounds/(?<round>\\d+)`;
const ROUTES = [
  ["(/runs)?", showRuns],
  [RUN, showRun],
  [ROUND, showRound],
  [`${ROUND}/clients/(?<client>\\d+)`, showClient],
  [`${ROUND}/episodes`, showEpisodes],
  [`${ROUND}/episodes/(?<episode>\\d+)`, showEpisode],
];

const root = document.getElementById("view");
let current;

function go(href) {
  history.pushState(null, "", href);
  scrollTo(0, 0);
  root.focus({ preventScroll: true });
  open();
}

function route() {
  for (const [pattern, show] of ROUTES) {
    const found = location.pathname.match(`^${pattern}/?$`);
    if (!found) continue;
    const { run, ...numbers } = found.groups ?? {};
    return { run, show, place: Object.fromEntries(Object.entries(numbers).map(([name, text]) => [name, Number(text)])) };
  }
  throw new ApiError("not-found", "there is no such page");
}

async function open() {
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
      const { run, show, place } = route();
      if (run) view.run = await view.get(view.run ? runPath(view.run.key) : `/runs/${run}`);
      if (!built) {
        await show(view, place);
        built = true;
      }
      await view.update();
      lastRead = new Date();
    } catch (error) {
      if (view.signal.aborted) return;
      if (error.kind === "token") return signIn();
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

function signIn() {
  current.close();
  const field = h("input", { type: "password", autocomplete: "current-password", required: true });
  const refusal = h("div", { role: "alert" });
  async function submit(event) {
    event.preventDefault();
    const headers = { Authorization: `Bearer ${field.value.trim().replace(/[^!-~]/g, "?")}` };
    const response = await fetch("/session", { method: "POST", headers }).catch(() => null);
    if (response?.ok) return start();
    fill(refusal, () => callout("bad", response ? "That is not this dashboard's token." : "The dashboard does not answer."));
  }
  root.replaceChildren(
    h("form", { class: "panel stack sign-in", onsubmit: submit },
      h("h1", {}, "Sign in"),
      note("This dashboard needs its token. Whoever runs it has that."),
      h("label", {}, "Token", field),
      refusal,
      h("button", {}, "Sign in"),
    ),
  );
  for (const id of ["about", "outage"]) document.getElementById(id).replaceChildren();
  root.setAttribute("aria-busy", "false");
  field.focus();
}

async function start() {
  open();
  const about = await get("/about").catch(() => null);
  const signOut = () => fetch("/session", { method: "DELETE" }).then(signIn);
  fill(document.getElementById("about"), () => about && [
    h("span", {}, about.place),
    link("/openapi.json", "API"),
    about.has_token && h("button", { onclick: signOut }, "Sign out"),
  ]);
}

document.addEventListener("click", (event) => {
  const target = event.target.closest("a[href]");
  const plain = !(event.button || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
  if (!plain || !target || !/^\/($|\?|runs\/)/.test(target.getAttribute("href"))) return;
  event.preventDefault();
  go(target.href);
});
// The previous and the next round, or client, from anywhere on the page.
document.addEventListener("keydown", (event) => {
  const rel = { "[": "prev", "]": "next" }[event.key];
  if (rel && !event.metaKey && !event.target.matches("input:not([type=range]), select")) root.querySelector(`a[rel=${rel}]`)?.click();
});
document.querySelector(".skip").addEventListener("click", (event) => {
  event.preventDefault();
  root.focus();
});
addEventListener("popstate", open);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", open);
start();
