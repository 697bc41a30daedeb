// The player: two scenes on one clock, with its controls and keys.

import { badge, callout, choice, code, h, note, row, state } from "../dom.js";
import { capital, fixed, modelName } from "../format.js";
import { Scene, legend, markSymbol } from "./episode_canvas.js";
import { resultBadge } from "./episodes.js";

const SPEEDS = [0.25, 0.5, 1, 2, 4, 8];
const CAMERAS = { follow: "Follow the car", route: "Whole route" };
const KEYS = "Space plays · ← → step, ten with Shift · Home, End · U next unsafe moment · F camera · − + speed · [ ] previous and next episode";
const SETTLE_MS = 200; // browsers limit how often an address may change

// Only a control that was reached with Tab keeps its own keys. After a click they are still the player's.
let tabbed = false;
addEventListener("keydown", (event) => (tabbed ||= event.key === "Tab"), true);
addEventListener("pointerdown", () => (tabbed = false), true);

const within = (spans, frame) => spans.some(([first, last]) => first <= frame && frame <= last);
const say = (element, words) => element.textContent !== words && (element.textContent = words);

/** The page's policy forbids style attributes, but not this. */
function styled(element, style) {
  Object.assign(element.style, style);
  return element;
}

/** One model's half of the screen. */
class Screen {
  #readout = h("span", { class: "readout" });
  #moment = h("span", { class: "moment" });
  #shock = h("span", { class: "tag shock" }, "shock");
  #ruler = h("span", { class: "tag ruler" });

  constructor(replay, side, other, seconds) {
    Object.assign(this, { side, seconds, scene: side.drive && new Scene(replay.road, side.drive, other.drive?.actors[0]) });
    const result = side.drive?.result ?? side.recorded;
    const name = capital(modelName(side.model));
    this.scene?.canvas.setAttribute("aria-label", `The ${modelName(side.model)}'s drive from above: it ${side.ending}`);
    this.frame = h("div", { class: "screen" }, this.scene ? [this.scene.canvas, this.#shock, this.#ruler] : state(side.note));
    const check = side.exact ? "matches the record" : side.drive ? badge("bad", "not the recorded episode") : "from the record";
    this.element = h("figure", { class: "side", "aria-label": name },
      h("figcaption", {},
        h("h2", {}, `${name} `, code(side.model), " ", resultBadge(result)),
        note(`${seconds(result.steps)} · reward ${fixed(result.reward, 1)} · `, check),
      ),
      this.frame,
      h("div", { class: "row apart" }, this.#readout, this.#moment),
    );
  }

  draw(frame, follows) {
    if (!this.scene) return;
    const { result, speed, moments, shocks, proximity } = this.side.drive;
    const own = Math.min(Math.floor(frame), result.steps);
    const scale = this.scene.draw(frame, follows);
    const metres = [200, 100, 50, 20, 10].find((length) => length * scale <= 110) ?? 5;
    const latest = moments.findLast((moment) => moment.frame <= own);
    say(styled(this.#ruler, { width: `${metres * scale}px` }), `${metres} m`);
    say(this.#readout, `${this.seconds(own)} · ${fixed(speed[own] * 3.6, 0)} km/h${own === result.steps ? " · ended" : ""}`);
    say(this.#moment, latest ? `${latest.text}, at ${this.seconds(latest.frame)}` : "");
    this.#shock.hidden = !within(shocks, Math.floor(frame));
    this.frame.classList.toggle("unsafe", latest?.frame === own || within(proximity, own));
  }
}

export class Player {
  #frame = 0;
  #playing = null; // the pending animation frame
  #settling = null;

  constructor(view, replay, tools) {
    const drives = replay.sides.map((side) => side.drive).filter(Boolean);
    Object.assign(this, { view, replay, tools, last: Math.max(...drives.map((drive) => drive.result.steps)) });
    this.seconds = (frames) => `${fixed(frames * replay.step_seconds, 1)} s`;
    this.unsafe = drives.flatMap((drive) => drive.moments.map((moment) => moment.frame)).sort((a, b) => a - b);
    this.screens = replay.sides.map((side, i) => new Screen(replay, side, replay.sides[1 - i], this.seconds));
    this.toggle = h("button", { class: "play", onclick: () => this.#toggle() });
    this.clock = h("span", { class: "readout" });
    this.spoken = h("p", { class: "unseen", role: "status" });
    this.slider = h("input", { type: "range", min: 0, max: this.last, "aria-label": "Time", oninput: () => this.#seek(this.slider.valueAsNumber) });
    this.speed = choice("Speed", Object.fromEntries(SPEEDS.map((speed) => [`x${speed}`, `${speed}×`])), "x2", () => {});
    this.camera = choice("Camera", CAMERAS, view.option("camera", CAMERAS), () => this.#aim());
  }

  mount(stage) {
    const { signal, search } = this.view;
    const step = (text, label, frames) => h("button", { "aria-label": label, onclick: () => this.#step(frames) }, text);
    // By the record: the model was pruned, or its replay went another way.
    const unshown = this.replay.sides.filter((side) => side.recorded.unsafe && !side.drive?.moments.length);
    stage.replaceChildren(
      ...this.replay.sides.filter((side) => side.exact === false).map((side) => callout("bad", side.note)),
      h("div", { class: "sides" }, this.screens.map((screen) => screen.element)),
      h("div", { class: "scrubber" }, this.#lane(this.replay.sides[0]), h("span"), this.slider, this.#lane(this.replay.sides[1])),
      h("div", { class: "row apart" },
        row(
          this.toggle, step("‹ Step", "Step back", -1), step("Step ›", "Step forward", 1),
          h("button", { disabled: !this.unsafe.length, onclick: () => this.#nextUnsafe() }, this.unsafe.length || unshown.length ? "Next unsafe moment" : "Nothing unsafe"),
          this.speed, this.camera, this.clock,
        ),
        row(this.tools),
      ),
      ...unshown.map((side) => callout("warn", `The ${modelName(side.model)} `, resultBadge(side.recorded), " in the run, which this replay cannot show.")),
      legend(h("span", {}, h("i", { class: "shocked" }), "A shock to the controls")),
      h("p", { class: "note keys" }, KEYS),
      this.spoken,
    );
    const sizes = new ResizeObserver(() => this.#draw());
    sizes.observe(stage);
    document.addEventListener("keydown", (event) => this.#press(event), { signal });
    signal.addEventListener("abort", () => {
      sizes.disconnect();
      cancelAnimationFrame(this.#playing);
      clearTimeout(this.#settling);
    });
    const asked = Number.parseInt(search.get("frame"), 10);
    if (Number.isNaN(asked) && !matchMedia("(prefers-reduced-motion: reduce)").matches) this.#play();
    else this.#seek(asked || 0);
  }

  /** A side's stretch of the time line: how long it drove, its shocks, its spells of proximity and its moments. */
  #lane({ model, drive }) {
    const share = (frames) => `${(100 * frames) / this.last}%`;
    const span = (kind) => ([first, last]) => styled(h("i", { class: kind }), { left: share(first), width: share(last - first) });
    const mark = (moment) => {
      const words = `${capital(modelName(model))}: ${moment.text}, at ${this.seconds(moment.frame)}`;
      const target = h("button", { "aria-label": words, title: words, onclick: () => this.#seek(moment.frame) }, markSymbol(moment.kind));
      return styled(target, { left: share(moment.frame) });
    };
    const parts = drive && [span("driven")([0, drive.result.steps]), drive.shocks.map(span("shocked")), drive.proximity.map(span("near")), drive.moments.map(mark)];
    return [note(capital(modelName(model))), h("div", { class: "lane" }, parts)];
  }

  #draw() {
    const frame = Math.floor(this.#frame);
    this.screens.forEach((screen) => screen.draw(this.#frame, this.camera.control.value === "follow"));
    this.slider.value = frame;
    this.slider.setAttribute("aria-valuetext", this.seconds(frame));
    say(this.clock, `${this.seconds(frame)} of ${this.seconds(this.last)}`);
    say(this.toggle, this.#playing ? "‖ Pause" : "▶ Play");
  }

  #play() {
    let before;
    const tick = (now) => {
      // After a spell in a hidden tab, go on from where it was.
      const passed = Math.min(now - (before ?? now), 250) / 1000;
      before = now;
      this.#frame += (passed * SPEEDS[this.speed.control.selectedIndex]) / this.replay.step_seconds;
      if (this.#frame >= this.last) return this.#seek(this.last);
      this.#playing = requestAnimationFrame(tick);
      this.#draw();
    };
    if (this.#frame >= this.last) this.#frame = 0;
    clearTimeout(this.#settling);
    this.view.choose("frame", null);
    this.#playing = requestAnimationFrame(tick);
    this.#draw();
  }

  /** Pause on a frame, which the address then holds. */
  #seek(frame) {
    cancelAnimationFrame(this.#playing);
    clearTimeout(this.#settling);
    this.#playing = null;
    this.#frame = Math.min(Math.max(Math.floor(frame), 0), this.last);
    this.#settling = setTimeout(() => this.view.choose("frame", this.#frame), SETTLE_MS);
    const now = ({ model, drive }) => drive?.moments.filter((moment) => moment.frame === this.#frame).map((moment) => `${capital(modelName(model))}: ${moment.text}.`);
    say(this.spoken, this.replay.sides.flatMap(now).join(" ").trim());
    this.#draw();
  }

  #toggle() {
    if (this.#playing) this.#seek(this.#frame);
    else this.#play();
  }

  #step(frames) {
    this.#seek(this.#frame + frames);
  }

  #nextUnsafe() {
    if (this.unsafe.length) this.#seek(this.unsafe.find((frame) => frame > this.#frame) ?? this.unsafe[0]);
  }

  #aim() {
    this.view.choose("camera", this.camera.control.value === "route" ? "route" : null);
    this.#draw();
  }

  #press(event) {
    const { key, target } = event;
    const ownUse = tabbed && (target.matches("select") ? /^( |Arrow.*|Home|End)$/.test(key) : key === " " && target.matches("button"));
    if (event.ctrlKey || event.metaKey || event.altKey || ownUse) return;
    const [stride, speed, camera] = [event.shiftKey ? 10 : 1, this.speed.control, this.camera.control];
    const faster = (by) => () => (speed.selectedIndex = Math.min(Math.max(speed.selectedIndex + by, 0), SPEEDS.length - 1));
    const act = {
      " ": () => this.#toggle(),
      k: () => this.#toggle(),
      arrowleft: () => this.#step(-stride),
      arrowright: () => this.#step(stride),
      home: () => this.#seek(0),
      end: () => this.#seek(this.last),
      u: () => this.#nextUnsafe(),
      f: () => {
        camera.selectedIndex = 1 - camera.selectedIndex;
        this.#aim();
      },
      "-": faster(-1),
      "+": faster(1),
      "=": faster(1),
    }[key.toLowerCase()];
    if (!act) return;
    event.preventDefault();
    act();
  }
}
