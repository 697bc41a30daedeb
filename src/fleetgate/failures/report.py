"""A driver's failures for people: tables for a terminal, and a page that adds the figures."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from fleetgate.federation.config_file import as_lines
from fleetgate.lab.text import in_distribution_words
from fleetgate.report.blocks import Block, Code, Figure, Lines, Paragraph, Report, Table, section, simple_table
from fleetgate.report.wording import Data, counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure as Canvas

    from fleetgate.replay.trace import Roadway

_CAUSES_SHOWN = 12
_MARKS: dict[str, dict[str, Any]] = {
    "vehicle": {"color": "#0072b2", "marker": "s"},
    "pedestrian": {"color": "#e69f00", "marker": "o"},
    "cyclist": {"color": "#cc79a7", "marker": "D"},
    "road edge": {"color": "#d55e00", "marker": "X"},
}
_ROAD, _ROUTE = "#dfe1e4", "#b7cfe0"
# A map's road, its title, and the numbers of the unsafe episodes on it.
DrawnMap = tuple["Roadway", str, Sequence[int]]


def _value(value: object) -> str:
    return {True: "under a shock", False: "no shock"}[value] if isinstance(value, bool) else str(value)


def _causes(found: Data, most: int | None) -> list[Block]:
    causes = found["causes"]
    rows = [
        [
            *(row["object"], row["side"], row["block"], row["speed"], "yes" if row["shock"] else "no"),
            *(row["episodes"], row["collisions"] + row["offroad"], row["typical_episode"]),
        ]
        for row in causes[:most]
    ]
    titles = ["with", "side", "block", "speed", "shock", "episodes", "accidents", "typical"]
    blocks: list[Block] = [simple_table(titles, rows, "Causes, by the first unsafe event", left=5)]
    if rest := causes[len(rows) :]:
        episodes = counted(sum(row["episodes"] for row in rest), "episode")
        blocks.append(Lines([f"and {counted(len(rest), 'rarer cause')}, with {episodes}"]))
    shares = [
        f"By {factor}: " + ", ".join(f"{_value(row['value'])} {row['episodes']}" for row in counts)
        for factor, counts in found["by_factor"].items()
    ]
    return [*blocks, Lines(shares, wrap=True)]


def _timeouts(found: Data) -> Table:
    rows = [[row["block"], row["state"], row["episodes"], row["typical_episode"]] for row in found["timeouts"]]
    return simple_table(["block", "at the end", "episodes", "typical"], rows, "Time-outs", left=2)


def as_toml(clients: Sequence[Mapping[str, Any]]) -> str:
    return "\n".join(f"[[clients]]\n{as_lines(client)}\n" for client in clients)


def as_table(worst: Data) -> dict[str, Any]:
    return {"name": worst["name"], **worst["knobs"], **worst["car"]}


def _worst(worst: Sequence[Data]) -> list[Block]:
    def rate(card: Data) -> str:
        low, high = card["intervals_95"]["c_ind"]
        return f"{card['c_ind']:.2f} [{low:.2f}, {high:.2f}] of {card['episodes']:,}"

    rows = [[row["name"], f"{row['searched_c_ind']:.2f}", rate(row["twin"]), rate(row["metadrive"])] for row in worst]
    titles = ["scenario", "in the search", "fresh, twin", "fresh, MetaDrive"]
    toml = as_toml(list(map(as_table, worst)))
    return [
        simple_table(titles, rows, "Unsafe episodes in the worst scenarios found, with 95% intervals"),
        Code(toml.strip()),
    ]


def _heading(found: Data) -> str:
    timeouts = sum(row["episodes"] for row in found["timeouts"])
    return (
        f"Model {found['model_sha256'][:12]} on suite {found['suite']}, engine {found['engine']}: "
        f"{found['unsafe']:,} of {counted(found['episodes'], 'episode')} were unsafe, and {timeouts:,} timed out."
    )


def failure_blocks(found: Data) -> list[Block]:
    blocks: list[Block] = [Lines([_heading(found), *in_distribution_words(found)], wrap=True)]
    blocks += _causes(found, _CAUSES_SHOWN) if found["causes"] else []
    blocks += [_timeouts(found)] if found["timeouts"] else []
    blocks += _worst(found["worst"]) if found.get("worst") else []
    return [*blocks, Lines([f"Wrote {path}" for path in found["files"]])]


def _scatter(axes: "Axes", events: Sequence[Data], x: str, y: str) -> None:
    for name, mark in _MARKS.items():
        for accident in (False, True):
            own = [e for e in events if e["object"] == name and (e["outcome"] in ("collision", "offroad")) == accident]
            fill = mark["color"] if accident else "none"
            axes.plot([e[x] for e in own], [e[y] for e in own], linestyle="", markerfacecolor=fill, **mark)


def _legend(canvas: "Canvas") -> None:
    from fleetgate.report.plotting import legend

    legend(canvas, {}, {name: mark | {"linestyle": ""} for name, mark in _MARKS.items()})


def _draw_blocks(found: Data, canvas: "Canvas") -> None:
    from fleetgate.report.plotting import panels

    blocks = found["by_factor"]["block"]
    for axes, row in zip(panels(canvas, len(blocks), sharey=True), blocks, strict=True):
        events = [event for event in found["events"] if event["block"] == row["value"]]
        axes.axhspan(0, 1, color=_ROUTE, linewidth=0, alpha=0.5)
        _scatter(axes, events, "along", "across")
        axes.set(title=f"{row['value']}: {row['episodes']}", xlim=(-0.04, 1.04), ylim=(1.25, -0.25))
        axes.set_xticks([0, 1], ["entry", "exit"])
        axes.set_yticks([0, 1], ["left edge", "right edge"])
    _legend(canvas)


def _draw_maps(found: Data, maps: Sequence[DrawnMap], canvas: "Canvas") -> None:
    from fleetgate.report.plotting import panels

    for axes, (road, title, episodes) in zip(panels(canvas, len(maps)), maps, strict=True):
        for outlines, colour in ((road.surface, _ROAD), ([road.route], _ROUTE), (road.islands, "white")):
            for outline in outlines:
                axes.fill(*zip(*outline, strict=True), color=colour, linewidth=0)
        axes.plot(*zip(*road.goal, strict=True), color="#009e73", linewidth=3)
        _scatter(axes, [event for event in found["events"] if event["episode"] in episodes], "x", "y")
        axes.set(title=title, aspect="equal")
        axes.set_axis_off()
    _legend(canvas)


def failure_report(found: Data, maps: Sequence[DrawnMap], replays: Sequence[str]) -> Report:
    from fleetgate.report.plotting import panels_height

    blocks: list[Block] = [Paragraph(_heading(found))]
    if found["causes"]:
        note = "A mark is the car at an episode's first unsafe event. It is filled if that ended in an accident."
        height = panels_height(len(found["by_factor"]["block"]), each=1.5)
        blocks += [
            section(
                "Causes", *_causes(found, None), Paragraph(f"Replays of the first: {', '.join(replays) or 'none'}.")
            ),
            section(
                "Where on the road",
                Figure("blocks", "Within each kind of block", partial(_draw_blocks, found), height, note),
                Figure(
                    "maps",
                    "On the maps with the most unsafe episodes",
                    partial(_draw_maps, found, maps),
                    panels_height(len(maps), each=2.3),
                    "The route is blue, and ends at the green line.",
                ),
            ),
        ]
    if found["timeouts"]:
        blocks.append(section("Time-outs", _timeouts(found)))
    if found.get("worst"):
        blocks.append(section("The worst scenarios", *_worst(found["worst"])))
    return Report("Where the driver fails", f"Model {found['model_sha256'][:12]}", blocks)
