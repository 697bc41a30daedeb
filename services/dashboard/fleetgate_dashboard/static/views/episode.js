// One acceptance episode: asks for its replay, says how the wait is going, and hands it to the player.

import { ApiError, apiUrl, get, query, roundPath } from "../api.js";
import { button, callout, fill, h, link, note, row, state } from "../dom.js";
import { counted, fixed, modelName, rivalOf, sentence } from "../format.js";
import { Player } from "./episode_player.js";
import { DIFFERENCES, askedTest, candidateChoice, listAddress, ownerStep, resultBadge, sideOf } from "./episodes.js";

const ASK_EVERY_MS = 50; // the server itself waits a while before it says that a replay is not ready
const AFTER_REFUSAL_MS = 1500;
const SAVING_MS = 60_000; // in which a browser has saved a download

const waiting = (ahead) =>
  ahead
    ? `Queued behind ${counted(ahead, "other replay")}…`
    : "Driving the episode again… The first replay has to start the simulator, and takes longer.";

/** Ask until the answer is no place in the queue. A full queue and an outage are waited out too. */
export async function whenReady(ask, tell, signal) {
  for (;;) {
    let pause = ASK_EVERY_MS;
    try {
      const answer = await ask();
      if (!("ahead" in answer)) return answer;
      tell(waiting(answer.ahead));
    } catch (error) {
      if (error.kind !== "queue-full" && !error.isOutage) throw error;
      tell(error.isOutage ? "The run cannot be read just now. Trying again…" : "The queue of replays is full. Waiting for a place…");
      pause = AFTER_REFUSAL_MS;
    }
    await new Promise((resolve) => setTimeout(resolve, pause));
    signal?.throwIfAborted();
  }
}

async function askForGif(url) {
  const response = await fetch(url);
  if (response.status === 200) return { file: await response.blob(), name: response.headers.get("Content-Disposition").split('"')[1] };
  const body = await response.json();
  if (!response.ok) throw new ApiError(body.kind, body.detail);
  return body;
}

// The addresses of the GIFs that are being drawn. They belong to no view, so the reader may move on meanwhile.
const drawing = new Set();
addEventListener("beforeunload", (event) => drawing.size && event.preventDefault());

async function downloadGif(url, what) {
  if (drawing.has(url)) return;
  drawing.add(url);
  const notice = document.getElementById("downloads").appendChild(callout("", `Drawing the GIF of ${what}…`));
  try {
    const { file, name } = await whenReady(() => askForGif(url), () => {});
    const href = URL.createObjectURL(file);
    h("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), SAVING_MS);
    notice.remove();
  } catch (error) {
    const failure = callout("bad", sentence(`no GIF of ${what}: ${error.message}`), " ", h("button", { onclick: () => failure.remove() }, "Close"));
    notice.replaceWith(failure);
  }
  drawing.delete(url);
}

function gifButton(view, path, which, what) {
  const url = () => apiUrl(`${path}/replay.gif`, { ...which, view: view.search.get("camera") === "route" ? "route" : null });
  return h("button", { onclick: () => downloadGif(url(), what) }, "Download GIF");
}

async function load(view, stage, path, which, tools) {
  const status = Object.assign(state("Asking for the replay…"), { role: "status" });
  const tell = (words) => status.textContent !== words && (status.textContent = words);
  stage.replaceChildren(status);
  try {
    const replay = await whenReady(() => get(`${path}/replay`, which, view.signal), tell, view.signal);
    if (!view.signal.aborted) new Player(view, replay, tools).mount(stage);
  } catch (error) {
    if (view.signal.aborted) return;
    if (!(error instanceof ApiError)) reportError(error);
    const again = h("button", { onclick: () => load(view, stage, path, which, tools) }, "Try again");
    fill(stage, () => [h("div", { role: "alert" }, callout("bad", sentence(error.message))), row(again)]);
  }
}

function recordedResult(run, name, result) {
  return h("p", {}, `The ${modelName(name)} `, resultBadge(result, run), ` after ${counted(result.steps, "step")}, with reward ${fixed(result.reward, 2)}.`);
}

export default async function showEpisode(view, { round, episode }) {
  const home = roundPath(view.run.key, round);
  const path = `${home}/episodes/${episode}`;
  const locate = (list, client) => view.locate([`Round ${round}`, home], ...ownerStep(view, round, client), ["Episodes", list], [`Episode ${episode}`]);
  locate(`${home}/episodes`);
  const asked = askedTest(view);
  const [test, detail] = await Promise.all([view.get(`${home}/acceptance`, asked), view.get(path, asked)]);
  const { candidate, client } = test;
  const which = { candidate, client };
  const list = listAddress(home, which, detail.rank);
  const address = (number, name = candidate) =>
    number != null && `${home}/episodes/${number}${query({ candidate: name, client, camera: view.search.get("camera") })}`;
  locate(list, client);
  view.panel({
    version: () => view.search.get("camera"),
    draw: () => h("div", { class: "row apart" },
      h("div", {},
        h("h1", {}, `Episode ${episode}: ${detail.scenario}`),
        note(
          link(list, `Number ${detail.rank + 1} of ${fixed(test.episodes, 0)} by difference`),
          ` · they differ in ${DIFFERENCES[detail.differs]} · seed ${detail.seed} · engine ${test.engine}`,
        ),
      ),
      row(
        candidateChoice(view, test, (name) => address(episode, name)),
        button(address(detail.before), "‹ Previous episode", "prev"),
        button(address(detail.after), "Next episode ›", "next"),
      ),
    ),
  });

  const stage = h("section", { class: "panel stack stage", "aria-label": "Replay" });
  view.root.append(stage);
  if (test.obstacle) {
    stage.append(callout("warn", sentence(test.obstacle)), recordedResult(view.run, candidate, sideOf(detail, "candidate")), recordedResult(view.run, rivalOf(candidate), sideOf(detail, "prev")));
  } else {
    load(view, stage, path, which, gifButton(view, path, which, `episode ${episode}`));
  }
}
