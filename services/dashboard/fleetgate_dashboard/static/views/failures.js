// Where the release fails: the causes of its unsafe test episodes, and their places on the road.

import { get, query, roundPath } from "../api.js";
import { legend } from "../charts/chart.js";
import { RoadSpots, objectLooks } from "../charts/road_spots.js";
import { code, h, link, note, state } from "../dom.js";
import { capital, counted, fixed } from "../format.js";
import { Table, number, text } from "../table.js";
import { whenReady } from "./episode.js";
import { ownerStep } from "./episodes.js";

const total = (rows) => rows.reduce((sum, row) => sum + row.episodes, 0);

function subject({ round, client, is_release: released, is_personal: personal }) {
  if (client == null) return released ? `The release, from round ${round},` : `The model that round ${round} tested, which is not the release,`;
  const model = personal ? "its personal model, which it is handed," : released ? "the global model, which it is handed," : "the global model of its test, which is no longer the release,";
  return `On client ${client}'s own scenario, ${model}`;
}

export default async function showFailures(view) {
  view.locate(["Failures"]);
  const tell = () => view.root.replaceChildren(state("Driving the unsafe episodes again, to find their causes… The first time has to start the simulator."));
  const found = await whenReady(() => get(`${view.home}/failures`, { client: view.search.get("client") }, view.signal), tell, view.signal);
  const { round, candidate, client, causes, timeouts, events } = found;
  view.locate(...ownerStep(view, round, client), ["Failures"]);
  const address = (episode) => `${roundPath(view.run.key, round)}/episodes/${episode}${query({ candidate, client })}`;
  const typical = text("Typical", null, ({ typical_episode: episode }) => link(address(episode), `Replay episode ${episode}`));
  view.panel({
    draw: () => [
      h("h1", {}, "Where it fails"),
      h("p", { class: "lead" },
        subject(found),
        ` was unsafe in ${fixed(total(causes), 0)} of ${counted(found.episodes, "test episode")} (engine ${found.engine}), and timed out in ${fixed(total(timeouts), 0)}.`,
      ),
      note("An episode has one cause: its first unsafe event. ", code("fleetgate failures"), " looks at any suite, and can search for the worst scenario."),
    ],
  });

  if (causes.length) {
    const table = new Table("Causes", [
      text("With", "object", (cause) => capital(cause.object)),
      text("Side", "side"),
      text("Block", "block"),
      text("Speed", "speed"),
      text("Shock", "shock", (cause) => (cause.shock ? "yes" : "no")),
      number("Episodes", "episodes", 0),
      number("Collisions", "collisions", 0),
      number("Off-road", "offroad", 0),
      typical,
    ]);
    view.panel({ title: "Causes", about: "The most frequent first. The rest of a cause's episodes were near misses.", draw: () => table.show(causes) });
    const blocks = [...Map.groupBy(events, (event) => event.block)].toSorted((a, b) => b[1].length - a[1].length);
    const charts = blocks.map(([block]) => new RoadSpots(view, `Unsafe events in a ${block}`, "short"));
    view.panel({
      title: "Where on the road",
      about: "The car's place in its block, driving from left to right. A filled mark ended in an accident. Choose one to replay it.",
      draw: () => [
        legend(objectLooks()),
        h("div", { class: "columns" }, blocks.map(([block, own], i) =>
          h("figure", {}, h("h3", {}, `${capital(block)}: ${own.length}`), charts[i].spots(own, (episode) => view.go(address(episode)))),
        )),
      ],
    });
  }
  if (timeouts.length) {
    const table = new Table("Time-outs", [text("Block", "block"), text("At the end", "state"), number("Episodes", "episodes", 0), typical]);
    view.panel({ title: "Time-outs", about: "A time-out lowers success, and is no unsafe event. Held up means standing behind someone.", draw: () => table.show(timeouts) });
  }
}
