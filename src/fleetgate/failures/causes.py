"""What each unsafe episode is put down to, and those causes counted. No simulator is needed here."""

from collections import Counter
from collections.abc import Sequence
from statistics import median
from typing import Literal, NamedTuple

from fleetgate.store.records import Row

Object = Literal["vehicle", "pedestrian", "cyclist", "road edge"]
Side = Literal["ahead", "behind", "left", "right"]
# By MetaDrive's letter. A route begins on a short straight of its own.
BLOCKS = {
    **dict.fromkeys("IS", "straight"),
    **{"C": "curve", "X": "crossroads", "T": "T-junction", "O": "roundabout", "r": "on-ramp", "R": "off-ramp"},
    **dict.fromkeys("yY", "bottleneck"),
}
_SPEEDS = {15: "under 15 km/h", 40: "15 to 40 km/h"}
_STANDING = 2.0  # km/h
FACTORS = ("object", "side", "block", "speed", "shock")


class Spot(NamedTuple):
    """Where the car was, and how fast."""

    block: str
    along: float  # through that block, from 0 to 1
    across: float  # the carriageway, from 0 at its left edge to 1 at its right
    x: float
    y: float
    kmh: float


class Event(NamedTuple):
    """An episode's first unsafe one."""

    kind: Literal["collision", "offroad", "proximity"]
    object: Object
    side: Side
    shock: bool
    seconds: float
    spot: Spot

    @property
    def cause(self) -> tuple[str, str, str, str, bool]:
        speed = next((words for below, words in _SPEEDS.items() if self.spot.kmh < below), "over 40 km/h")
        return self.object, self.side, self.spot.block, speed, self.shock


class Finding(NamedTuple):
    """Of an episode that was unsafe, or timed out, or both."""

    episode: int
    scenario: str
    outcome: str
    event: Event | None
    end: Spot
    held_up: bool  # at the end, by someone close ahead


def ranked_causes(findings: Sequence[Finding]) -> list[Row]:
    """The most frequent first, and then those with more accidents. A typical episode has its cause's middle speed."""
    groups: dict[tuple[object, ...], list[tuple[Finding, float]]] = {}
    for finding in findings:
        if finding.event:
            groups.setdefault(finding.event.cause, []).append((finding, finding.event.spot.kmh))
    rows: list[Row] = []
    for cause, members in groups.items():
        middle, outcomes = median(kmh for _, kmh in members), Counter(finding.outcome for finding, _ in members)
        rows.append(
            {"episodes": len(members), **dict(zip(FACTORS, cause, strict=True))}
            | {"collisions": outcomes["collision"], "offroad": outcomes["offroad"], "median_kmh": middle}
            | {"typical_episode": min((abs(kmh - middle), finding.episode) for finding, kmh in members)[1]}
        )
    return sorted(rows, key=lambda row: (-row["episodes"], -row["collisions"] - row["offroad"], row["typical_episode"]))


def _timeouts(findings: Sequence[Finding]) -> list[Row]:
    groups: dict[tuple[str, str], list[int]] = {}
    for finding in findings:
        if finding.outcome == "timeout":
            state = "moving" if finding.end.kmh >= _STANDING else "held up" if finding.held_up else "standing"
            groups.setdefault((finding.end.block, state), []).append(finding.episode)
    rows = [
        {"episodes": len(own), "block": block, "state": state, "typical_episode": own[0]}
        for (block, state), own in groups.items()
    ]
    return sorted(rows, key=lambda row: -len(groups[str(row["block"]), str(row["state"])]))


def tally(findings: Sequence[Finding]) -> Row:
    causes = ranked_causes(findings)
    by_factor = {factor: Counter[object]() for factor in FACTORS}
    for cause in causes:
        for factor, counts in by_factor.items():
            counts[cause[factor]] += cause["episodes"]
    events = [
        {"episode": each.episode, "scenario": each.scenario, "outcome": each.outcome}
        | {name: value for name, value in each.event._asdict().items() if name != "spot"}
        | each.event.spot._asdict()
        for each in findings
        if each.event
    ]
    return {
        "causes": causes,
        "by_factor": {
            factor: [{"value": value, "episodes": n} for value, n in counts.most_common()]
            for factor, counts in by_factor.items()
        },
        "timeouts": _timeouts(findings),
        "events": events,
    }
