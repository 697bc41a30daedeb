"""Driving an episode again, a step at a time, to see what went wrong in it. This runs in a simulator worker."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fleetgate.core.arrays import Record
from fleetgate.core.errors import RunFailedError
from fleetgate.core.worker import report_life
from fleetgate.failures.causes import BLOCKS, Event, Finding, Side, Spot
from fleetgate.federation.config import RunConfig
from fleetgate.policy.model import Model
from fleetgate.replay.stored import Result
from fleetgate.scenarios.maps import episode_map
from fleetgate.sim.driving.road import Route
from fleetgate.sim.driving.settings import STEP_SECONDS
from fleetgate.sim.driving.task import DrivingTask
from fleetgate.sim.episode import EpisodeKey, EpisodeResult

if TYPE_CHECKING:
    from fleetgate.replay.recording import Recording

_CONE = math.radians(30)  # on each side of the car's axis: ahead, or behind
_SHOCK_LASTS = round(1 / STEP_SECONDS)  # steps after its end, in which the car is still recovering
_CLOSE_AHEAD = (20.0, 2.5)  # metres ahead, and to a side


def _relative(car: Record, other: Record) -> tuple[float, float]:
    """Ahead of the car, and to its left."""
    dx, dy = other["x"] - car["x"], other["y"] - car["y"]
    return dx * car["cos"] + dy * car["sin"], dy * car["cos"] - dx * car["sin"]


def side_of(car: Record, other: Record) -> Side:
    ahead, left = _relative(car, other)
    bearing = abs(math.atan2(left, ahead))
    return "ahead" if bearing < _CONE else "behind" if bearing > math.pi - _CONE else "left" if left > 0 else "right"


def spot(route: Route, car: Record, progress: float) -> Spot:
    metre = min(max(round(progress), 0), len(route.block) - 1)
    edges = [0, *(np.flatnonzero(np.diff(route.block_number)) + 1).tolist(), len(route.block)]
    first, after = max(edge for edge in edges if edge <= metre), min(edge for edge in edges if edge > metre)
    place, width = np.array([car["x"], car["y"]]), route.right_edge[metre] - route.left_edge[metre]
    across = (place - route.left_edge[metre]) @ width / (width @ width)
    numbers = ((metre - first) / (after - first), across, *place, 3.6 * math.hypot(car["vx"], car["vy"]))
    return Spot(BLOCKS[chr(route.block[metre])], *(round(float(number), 2) for number in numbers))


def first_event(recording: "Recording", route: Route) -> Event | None:
    from fleetgate.replay.recording import first_moment

    if not (moment := first_moment(recording)):
        return None
    actors = recording.actors[moment.frame]
    where = spot(route, actors[0], recording.progress[moment.frame])
    shock = bool(recording.shocked[max(moment.frame - _SHOCK_LASTS, 0) : moment.frame + 1].any())
    when = round(moment.frame * STEP_SECONDS, 1)
    if moment.other is None or (kind := recording.kinds[moment.other]) == "car":
        return Event(moment.kind, "road edge", "left" if where.across < 0.5 else "right", shock, when, where)
    return Event(moment.kind, kind, side_of(actors[0], actors[moment.other]), shock, when, where)


def _held_up(recording: "Recording") -> bool:
    car, *others = recording.actors[-1]
    places = (_relative(car, other) for other in others if other["present"])
    return any(0 < ahead < _CLOSE_AHEAD[0] and abs(left) < _CLOSE_AHEAD[1] for ahead, left in places)


def inspect(
    config: RunConfig, engine: str, model: Model, episodes: Sequence[tuple[int, EpisodeResult]]
) -> list[Finding]:
    """`episodes` are the model's results, each with its number."""
    from fleetgate.policy.actor import Policy
    from fleetgate.replay.recording import record

    task, policy, findings = config.build_task(engine), Policy.of(model), []
    assert isinstance(task, DrivingTask)
    for number, result in episodes:
        key = EpisodeKey(result.scenario, result.seed)
        recording = record(task.start(key), policy, key, config.penalty)
        if recording.result != Result.of(result):
            raise RunFailedError(f"episode {number} did not repeat; it may have been driven on another type of CPU")
        map_id = episode_map(task.scenario(key.scenario), key.seed, config.driving.maps_per_stratum)
        route = task.load_engine().road(map_id).route
        end = spot(route, recording.actors[-1, 0], recording.progress[-1])
        findings.append(
            Finding(number, key.scenario, result.outcome, first_event(recording, route), end, _held_up(recording))
        )
        report_life()
    return findings
