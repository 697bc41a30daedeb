// One view of the page: its panels, and how they load, fail and stay current.

import { ApiError, all, get, query } from "./api.js";
import { callout, fill, h, link, note, state } from "./dom.js";
import { sentence } from "./format.js";

export class View {
  #abort = new AbortController();
  #panels = [];
  #shared = new Map();
  #slow = {};
  #slowPending = false;
  /** What the API last said of the run, in a view of one. */
  run = null;
  /** That run's address. */
  home = null;
  /** The element that the address picks out of a long page, which a link brings into sight. */
  subject = null;
  charts = [];

  constructor(root, go) {
    Object.assign(this, { root, go, signal: this.#abort.signal, search: new URLSearchParams(location.search) });
  }

  close() {
    this.#abort.abort();
    // Later, since one of them may be in the middle of the click that led away.
    setTimeout(() => this.charts.forEach((chart) => chart.dispose()));
  }

  get(path, parameters) {
    return this.#once(get, path, parameters);
  }

  all(path, parameters) {
    return this.#once(all, path, parameters);
  }

  /** Panels that ask for the same thing at the same time share one request. */
  #once(ask, path, parameters) {
    const key = ask.name + path + query(parameters);
    if (!this.#shared.has(key)) {
      this.#shared.set(key, ask(path, parameters, this.signal).finally(() => this.#shared.delete(key)));
    }
    return this.#shared.get(key);
  }

  /**
   * For a view's one request that may take seconds: the latest answer, or undefined before the first. It is asked for after each update,
   * so that no panel waits for it. A failure leaves the answer as it was, since the panels' own requests report it.
   */
  latest(path, parameters) {
    const key = path + query(parameters);
    if (this.#slow.key !== key) this.#slow = { key, path, parameters };
    return this.#slow.answer;
  }

  /** One at a time, since a browser opens few connections to a server. */
  async #askSlowly() {
    const slow = this.#slow;
    if (this.#slowPending || !slow.path) return;
    this.#slowPending = true;
    const first = !slow.answer;
    slow.answer = await this.get(slow.path, slow.parameters).catch(() => slow.answer);
    this.#slowPending = false;
    if (first && slow.answer) await this.#refreshAll().catch(() => null);
  }

  /** Name the view, in the tab and in the trail, and say if its run has faults. Each step is [text, address]. */
  locate(...steps) {
    const run = this.run ? [[this.run.name, this.home]] : [];
    const trail = [["Runs", "/"], ...run, ...steps];
    document.title = [...trail.slice(trail.length > 1).map(([text]) => text).reverse(), "Fleetgate"].join(" · ");
    const here = h("span", { "aria-current": "page" }, trail.pop()[0]);
    fill(document.getElementById("trail"), () => [trail.map(([text, href]) => link(href, text)), here]);
    fill(document.getElementById("faults"), () => this.run?.faults);
  }

  /** A choice that the address holds, if it is one of the options; or else the first of them. */
  option(name, options) {
    const value = this.search.get(name);
    return Object.hasOwn(options, value) ? value : Object.keys(options)[0];
  }

  /** Keep a choice in the address, and bring the panels up to date. */
  choose(name, value) {
    this.search.delete(name);
    for (const one of [value ?? []].flat()) this.search.append(name, one);
    history.replaceState(history.state, "", this.search.size ? `?${this.search}` : location.pathname);
    return this.update().catch(() => null); // the next turn meets the same error, and reports it
  }

  /**
   * Add a panel. `load` fetches, and `draw` turns what it gave into children. Both run again when `version` gives
   * another value, or after a failure. Without a title there is no frame. Returns its element.
   */
  panel({ title, about, tools, span = 12, version = () => 0, load = () => null, draw }) {
    const body = h("div", { class: "body" }, state("Loading…"));
    const heading = h("header", {}, h("h2", {}, title), h("div", { class: "row" }, tools));
    const frame = { class: `panel span-${span}`, "aria-label": title };
    if (!this.#panels.length) this.root.replaceChildren();
    this.#panels.push({ body, version, load, draw, shown: undefined, asked: 0 });
    return this.root.appendChild(title ? h("section", frame, heading, about && note(about), body) : body);
  }

  /** Rejects with the first error that is the whole page's concern. */
  async update() {
    await this.#refreshAll();
    this.#askSlowly();
  }

  async #refreshAll() {
    const results = await Promise.allSettled(this.#panels.map((panel) => this.#refresh(panel)));
    const failure = results.find((result) => result.status === "rejected");
    if (failure) throw failure.reason;
  }

  async #refresh(panel) {
    const version = JSON.stringify(panel.version());
    if (version === panel.shown && !panel.pending) return;
    const asked = ++panel.asked;
    panel.pending = true;
    try {
      const data = await panel.load();
      if (asked !== panel.asked || this.signal.aborted) return;
      fill(panel.body, () => panel.draw(data));
      this.charts.forEach((chart) => chart.draw());
      Object.assign(panel, { shown: version, pending: false });
    } catch (error) {
      if (asked !== panel.asked || this.signal.aborted) return;
      // What was last read is still worth seeing during an outage.
      if (!(error.isOutage && panel.shown)) fill(panel.body, () => trouble(error));
      if (!(error instanceof ApiError) || error.isOutage || error.kind === "token") throw error;
    }
  }
}

export const always = () => performance.now();

export function trouble(error) {
  if (error.isOutage) return state("This cannot be read just now. It will appear by itself when it can.");
  return callout("bad", sentence(error instanceof ApiError ? error.message : `this could not be drawn: ${error}`));
}
