// A table that sorts and pages, and the link to it as CSV.

import { apiUrl } from "./api.js";
import { fill, h, keep, note, row } from "./dom.js";
import { NONE, WORDS, capital, fixed, rateWithId } from "./format.js";
import { recall, remember } from "./place.js";

const ROWS_AT_ONCE = 50;

/** A link to the whole of the API's table at `path`. */
export const csv = (path, what, parameters, text = "CSV") =>
  h("a", { class: "button", href: apiUrl(`${path}.csv`, parameters), download: true, "aria-label": `${text}: ${what}` }, text);

// Columns. `cell` draws a row's value, and `key` names the value that sorts it. Only prose and phrases wrap.
export const text = (title, key, cell = (item) => item[key] ?? NONE) => ({ title, key, cell });
export const prose = (...column) => ({ ...text(...column), kind: "wrap" });
export const phrase = (...column) => ({ ...text(...column), kind: "phrase" });
export const number = (title, key, digits = 3, write = fixed) => ({
  ...text(title, key, (item) => write(item[key], digits)),
  kind: "number",
});
/** A column whose heading has its id in the method as a tooltip. */
export const withId = (id, column) => ({ ...column, hint: `${column.title} (${id})` });
/** A column of a rate, which is headed by the rate's name. `kind` is one of the above, and `more` is what that takes. */
export const ofRate = (rate, kind = number, key = rate, ...more) => ({
  ...kind(capital(WORDS.rates[rate].heading), key, ...more),
  hint: rateWithId(rate),
});

export function pager(offset, size, total, onTurn) {
  const turn = (label, to, disabled) => h("button", { "data-to": to, disabled, onclick: () => onTurn(to) }, label);
  if (!offset && total <= size) return null;
  return row(
    turn("Previous", Math.max(offset - size, 0), !offset),
    turn("Next", offset + size, offset + size >= total),
    note(`${Math.min(offset + 1, total)} to ${Math.min(offset + size, total)} of ${fixed(total, 0)}`),
  );
}

export class Table {
  #element = keep(h("div", { class: "stack" }));
  #items = [];
  #offset;
  #order;

  constructor(caption, columns, { sorts = true, tall = false } = {}) {
    Object.assign(this, { caption, columns: columns.filter(Boolean), sorts, tall });
    [this.#order, this.#offset] = recall("tables")?.[caption] ?? [null, 0];
  }

  /** Returns the same element each time, so that a live update keeps the reader's place and order. */
  show(items) {
    this.#items = items;
    if (this.#offset >= items.length) this.#offset = 0;
    this.#draw();
    return this.#element;
  }

  #sorted() {
    if (!this.#order) return this.#items;
    const { key, sign } = this.#order;
    const before = (a, b) => (a == null) - (b == null) || sign * ((a > b) - (a < b));
    return this.#items.toSorted((a, b) => before(a[key], b[key]));
  }

  #heading({ title, key, kind, hint }) {
    const sign = this.#order?.key === key ? this.#order.sign : 0;
    const sort = () => {
      this.#order = { key, sign: this.#order?.key === key ? -this.#order.sign : 1 };
      this.#turn(0);
    };
    const order = { 1: "ascending", "-1": "descending" }[sign];
    const label = this.sorts && key ? h("button", { onclick: sort }, title, ["", " ↑", " ↓"].at(sign)) : title;
    return h("th", { scope: "col", class: kind, title: hint, "aria-sort": order }, label);
  }

  #turn(offset) {
    this.#offset = offset;
    remember("tables", { ...recall("tables"), [this.caption]: [this.#order, offset] });
    this.#draw();
  }

  #draw() {
    const items = this.#sorted().slice(this.#offset, this.#offset + ROWS_AT_ONCE);
    const cells = (item) => this.columns.map((column) => h("td", { class: column.kind, "data-title": column.title }, column.cell(item)));
    fill(this.#element, () => [
      h("div", { class: this.tall ? "scroll tall" : "scroll" },
        h("table", { "aria-label": this.caption },
          h("thead", { class: this.sorts && "sorts" }, h("tr", {}, this.columns.map((column) => this.#heading(column)))),
          h("tbody", {}, items.map((item) => h("tr", {}, cells(item)))),
        ),
      ),
      pager(this.#offset, ROWS_AT_ONCE, this.#items.length, (offset) => this.#turn(offset)),
    ]);
  }
}
