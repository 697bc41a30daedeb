// One side of a replay, from above. The shapes are those of the GIF, and each differs in more than colour.

import { colour } from "../charts/chart.js";
import { h } from "../dom.js";

const SIGHT = 60; // metres across the shorter side, when following the car
const BOX = [[0.5, 0.5], [-0.5, 0.5], [-0.5, -0.5], [0.5, -0.5]];
const NOSE = [[0.42, 0], [0.08, 0.34], [0.08, -0.34]];
const DIAMOND = [[0.5, 0], [0, 0.5], [-0.5, 0], [0, -0.5]];
const TRIANGLE = [[0, 0.62], [-0.56, -0.36], [0.56, -0.36]];

function path(lines, closed = false) {
  const all = new Path2D();
  for (const line of lines) {
    line.forEach(([x, y], i) => (i ? all.lineTo(x, y) : all.moveTo(x, y)));
    if (closed) all.closePath();
  }
  return all;
}

function placed(shape, [x, y, heading = 0], length, width = length) {
  const [cos, sin] = [Math.cos(heading), Math.sin(heading)];
  return path([shape.map(([a, b]) => [x + a * length * cos - b * width * sin, y + a * length * sin + b * width * cos])], true);
}

function disc([x, y], diameter) {
  const outline = new Path2D();
  outline.arc(x, y, diameter / 2, 0, 2 * Math.PI);
  return outline;
}

/** Between frames, so that motion is smooth. Null once the actor has left. */
function poseAt({ first, poses, gone }, frame) {
  if (gone != null && frame >= gone) return null;
  const at = Math.min(Math.max(frame - first, 0), poses.length - 1);
  const [from, to, share] = [poses[Math.floor(at)], poses[Math.ceil(at)], at % 1];
  const turn = Math.atan2(Math.sin(to[2] - from[2]), Math.cos(to[2] - from[2]));
  return [from[0] + share * (to[0] - from[0]), from[1] + share * (to[1] - from[1]), from[2] + share * turn];
}

/** Draws in metres, with y upwards. Widths and the sizes of symbols are in pixels. */
class Brush {
  constructor(canvas, [width, height], [x, y], scale) {
    const fine = devicePixelRatio;
    Object.assign(canvas, { width: Math.round(width * fine), height: Math.round(height * fine) });
    Object.assign(this, { context: canvas.getContext("2d"), scale });
    this.context.setTransform(fine * scale, 0, 0, -fine * scale, fine * (width / 2 - x * scale), fine * (height / 2 + y * scale));
    this.context.lineJoin = "round";
  }

  fill(shape, name) {
    this.context.fillStyle = colour(name);
    this.context.fill(shape);
  }

  stroke(shape, name, pixels = 1, dashes = []) {
    Object.assign(this.context, { strokeStyle: colour(name), lineWidth: pixels / this.scale }).setLineDash(dashes);
    this.context.stroke(shape);
  }

  /** Vehicles to scale. People are enlarged until they can be seen. */
  actor({ kind, length, width }, pose) {
    const atLeast = (metres, pixels) => Math.max(metres, pixels / this.scale);
    if (kind === "car" || kind === "vehicle") {
      this.fill(placed(BOX, pose, length, width), kind === "car" ? "blue" : "traffic");
      if (kind === "car") this.fill(placed(NOSE, pose, length, width), "card");
      return;
    }
    const person = kind === "cyclist" ? placed(DIAMOND, pose, atLeast(length, 14), atLeast(width, 8)) : disc(pose, atLeast(width, 8));
    this.fill(person, kind === "cyclist" ? "pink" : "orange");
    this.stroke(person, "ink");
  }

  ghost({ length, width }, pose) {
    this.stroke(placed(BOX, pose, length, width), "blue");
  }

  /** Open shapes, so that what happened can be seen through them. */
  mark(kind, [x, y], pixels) {
    const size = pixels / this.scale;
    const rays = BOX.map(([a, b]) => [0.45, 1].map((reach) => [x + reach * a * size, y + reach * b * size]));
    if (kind === "collision") this.stroke(path(rays), "red", 3);
    else this.stroke(kind === "proximity" ? placed(TRIANGLE, [x, y], size) : placed(BOX, [x, y], 0.8 * size), "red", 2);
  }
}

export class Scene {
  canvas = h("canvas", { role: "img" });

  /** `ghost` is the other side's car, if there is one. */
  constructor(road, drive, ghost) {
    const [xs, ys] = [0, 1].map((axis) => road.route.map((point) => point[axis]));
    const ranges = [xs, ys].map((values) => [Math.min(...values), Math.max(...values)]);
    Object.assign(this, { drive, ghost });
    this.whole = { centre: ranges.map(([low, high]) => (low + high) / 2), size: ranges.map(([low, high]) => high - low + 30) };
    this.areas = [[road.surface, "paved"], [[road.route], "route"], [road.islands, "ground"]].map(([lines, name]) => [path(lines, true), name]);
    this.lines = [[road.dashed, "lane", 1, [2, 3]], [road.kerbs, "kerb"], [road.solid, "traffic"], [[road.goal], "green", 5]]
      .map(([lines, ...style]) => [path(lines), ...style]);
  }

  /** A drive that has ended keeps its last frame. Returns the pixels to the metre. */
  draw(frame, follows) {
    const { actors, moments, result } = this.drive;
    const [car, own] = [actors[0], Math.min(frame, result.steps)];
    const [here, size] = [poseAt(car, own), [this.canvas.clientWidth, this.canvas.clientHeight]];
    const scale = follows ? Math.min(...size) / SIGHT : Math.min(...size.map((pixels, axis) => pixels / this.whole.size[axis]));
    const brush = new Brush(this.canvas, size, follows ? here : this.whole.centre, scale);
    this.areas.forEach((area) => brush.fill(...area));
    this.lines.forEach((line) => brush.stroke(...line));
    brush.stroke(path([[...car.poses.slice(0, Math.max(Math.floor(own) - car.first + 1, 0)), here]]), "blue", 1.5);
    if (this.ghost) brush.ghost(this.ghost, poseAt(this.ghost, frame));
    for (const actor of actors) {
      const pose = poseAt(actor, own);
      if (pose) brush.actor(actor, pose);
    }
    if (scale < 3) brush.stroke(disc(here, 20 / scale), "blue", 1.5); // too small to find otherwise
    for (const moment of moments.filter((each) => each.frame <= own)) {
      const now = moment.frame === Math.floor(own);
      brush.mark(moment.kind, moment.place, now ? 36 : 14);
      if (now && moment.kind === "proximity") brush.stroke(path([[here, poseAt(actors[moment.other], own)]]), "red", 1.5);
    }
    return scale;
  }
}

const SEDAN = { length: 4.5, width: 1.9 };
const SYMBOLS = {
  "The car": (brush) => brush.actor({ kind: "car", ...SEDAN }, [0, 0]),
  "The other side's car, for comparison": (brush) => brush.ghost(SEDAN, [0, 0]),
  Traffic: (brush) => brush.actor({ kind: "vehicle", ...SEDAN }, [0, 0]),
  Pedestrian: (brush) => brush.actor({ kind: "pedestrian", width: 0 }, [0, 0]),
  Cyclist: (brush) => brush.actor({ kind: "cyclist", length: 0, width: 0 }, [0, 0]),
  Route: (brush) => brush.fill(placed(BOX, [0, 0], 4.5, 3), "route"),
  Goal: (brush) => brush.fill(placed(BOX, [0, 0], 1.2, 3.6), "green"),
  "Near miss": (brush) => brush.mark("proximity", [0, -0.4], 13),
  Collision: (brush) => brush.mark("collision", [0, 0], 13),
  "Off-road": (brush) => brush.mark("offroad", [0, 0], 14),
};

function symbol(paint) {
  const canvas = h("canvas", { class: "symbol", "aria-hidden": "true" });
  paint(new Brush(canvas, [22, 18], [0, 0], 4));
  return canvas;
}

export const markSymbol = (kind) => symbol((brush) => brush.mark(kind, [0, 0], 12));
export const legend = (...more) =>
  h("div", { class: "legend" }, Object.entries(SYMBOLS).map(([name, paint]) => h("span", {}, symbol(paint), name)), more);
