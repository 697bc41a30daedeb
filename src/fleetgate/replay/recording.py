"""Playing an episode a step at a time, and reading each frame from outside the engine."""

import math
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from fleetgate.core.arrays import Record, Records
from fleetgate.policy.actor import Policy
from fleetgate.replay.stored import Result
from fleetgate.replay.trace import BOX, ActorKind, Drive, Moment, Span, Track, placed
from fleetgate.sim.driving.episode import DrivingEpisode
from fleetgate.sim.driving.footprints import Footprint, Shape, gap, time_to_collision
from fleetgate.sim.episode import EpisodeKey, Penalty, Trace
from fleetgate.sim.rollout import summarise

_TOUCHING = 0.5  # metres: a vehicle's reported pose is 0.02 s behind the one that makes contact


class Recording(NamedTuple):
    result: Result
    actors: Records  # [frame, actor]
    kinds: list[ActorKind]
    rules: Record
    proximity: NDArray[np.bool_]  # by frame
    shocked: NDArray[np.bool_]
    progress: list[float]  # metres along the route


def record(episode: DrivingEpisode, policy: Policy, key: EpisodeKey, penalty: Penalty) -> Recording:
    """Through the engine's own `play`, so that each step is the one that the acceptance test took."""
    scene, rules = episode.scene, episode.scene.rules[0]
    frames, shocked, progress = [scene.actors.copy()], [False], [float(episode.state["progress"])]
    steps: list[Trace] = []
    while not (steps and steps[-1].outcome):
        steps.append(episode.play(policy, limit=1))
        frames.append(scene.actors.copy())
        shocked.append(bool((episode.state["shock"] * rules["shock"]).any()))
        progress.append(float(episode.state["progress"]))
    kinds: list[ActorKind] = ["car"]
    kinds += ("vehicle" for _ in scene.vehicles[1:])
    kinds += ("pedestrian" if person["radius"] else "cyclist" for person in scene.actors[len(kinds) :])
    proximity = np.concatenate([[False], *(step.proximity for step in steps)])
    result = Result.of(summarise(key, episode, steps, penalty))
    return Recording(result, np.stack(frames), kinds, rules, proximity, np.array(shocked), progress)


def _spans(active: NDArray[np.bool_]) -> list[Span]:
    edges = np.flatnonzero(np.diff(active, prepend=False, append=False)).tolist()
    return [(first, after - 1) for first, after in zip(edges[::2], edges[1::2], strict=True)]


def _track(kind: ActorKind, frames: Records) -> Track:
    """Without the frames before an actor first moves and after it last does: most traffic waits, far ahead."""
    present = frames[frames["present"]]
    poses = np.column_stack([present["x"], present["y"], np.arctan2(present["sin"], present["cos"])])
    poses[:, :2], poses[:, 2] = poses[:, :2].round(2), poses[:, 2].round(3)
    moves = np.flatnonzero(np.diff(poses, axis=0).any(axis=1)).tolist()
    first, after = (moves[0], moves[-1] + 2) if moves else (0, 1)
    length, width = (2 * float(frames[0][half] + frames[0]["radius"]) for half in ("half_length", "half_width"))
    gone = len(present) if len(present) < len(frames) else None
    return Track(kind=kind, length=length, width=width, first=first, poses=poses[first:after].tolist(), gone=gone)


def _footprint(actor: Record) -> Footprint:
    shape = Shape(*(float(actor[name]) for name in Shape._fields))
    return Footprint(shape, *(float(actor[name]) for name in Footprint._fields[1:]))


def _outline(actor: Record) -> Any:
    if actor["radius"]:
        return shapely.Point(actor["x"], actor["y"]).buffer(actor["radius"])
    pose = actor["x"], actor["y"], math.atan2(actor["sin"], actor["cos"])
    return shapely.Polygon(placed(BOX, pose, 2 * actor["half_length"], 2 * actor["half_width"]))


def _contact(a: Any, b: Any) -> tuple[float, float]:
    middle = (a.intersection(b) if a.intersects(b) else shapely.shortest_line(a, b)).centroid
    return round(middle.x, 2), round(middle.y, 2)


def _place(actor: Record) -> tuple[float, float]:
    return round(float(actor["x"]), 2), round(float(actor["y"]), 2)


def _others(actors: Records) -> dict[int, Footprint]:
    return {number: _footprint(actor) for number, actor in enumerate(actors) if number and actor["present"]}


def _proximity(recording: Recording, frame: int) -> Moment:
    """Names the actor whose gap, or time to collision, is the smallest share of its limit."""
    actors, car = recording.actors[frame], _footprint(recording.actors[frame, 0])
    shares = []
    for number, other in _others(actors).items():
        metres, seconds = gap(car, other), time_to_collision(car, other)
        shares.append((metres / recording.rules["d_prox"], number, metres, "m from"))
        shares.append((seconds / recording.rules["t_ttc"], number, seconds, "s from hitting"))
    _, number, value, words = min(shares)
    # Rounded down, so that it never reads as the limit itself.
    text = f"Near miss: {math.floor(value * 100) / 100:.2f} {words} a {recording.kinds[number]}"
    return Moment(kind="proximity", frame=frame, place=_place(actors[0]), other=number, text=text)


def _collision(recording: Recording) -> Moment:
    frame, actors = recording.result.steps, recording.actors[-1]
    # Traffic that the blow pushes off the road leaves the world in the same step.
    there = np.flatnonzero(recording.actors[-2]["present"])[1:].tolist()
    number = min(there, key=lambda other: gap(_footprint(actors[0]), _footprint(actors[other])), default=None)
    if number is None:
        return Moment(kind="collision", frame=frame, place=_place(actors[0]), other=None, text="Collision")
    place, text = _contact(_outline(actors[0]), _outline(actors[number])), f"Collision with a {recording.kinds[number]}"
    return Moment(kind="collision", frame=frame, place=place, other=number, text=text)


def _offroad(recording: Recording, barriers: Any) -> Moment:
    car = recording.actors[-1, 0]
    place, text = _place(car), "Off road: outside every lane"
    if _outline(car).distance(barriers) < _TOUCHING:
        place, text = _contact(_outline(car), barriers), "Off road: on a solid line or a kerb"
    return Moment(kind="offroad", frame=recording.result.steps, place=place, other=None, text=text)


def first_moment(recording: Recording) -> Moment | None:
    """The first unsafe one. In one step, an accident counts before proximity."""
    result, near = recording.result, np.flatnonzero(recording.proximity).tolist()
    accident = result.outcome in ("collision", "offroad")
    if near and not (accident and near[0] == result.steps):
        return _proximity(recording, near[0])
    if not accident:
        return None
    return _collision(recording) if result.outcome == "collision" else _offroad(recording, shapely.MultiLineString())


def to_drive(recording: Recording, barriers: Any) -> Drive:
    """`barriers` is the geometry of the map's solid lines and kerbs."""
    result, car, spells = recording.result, recording.actors[:, 0], _spans(recording.proximity)
    accident = []
    if result.outcome == "collision":
        accident.append(_collision(recording))
    elif result.outcome == "offroad":
        accident.append(_offroad(recording, barriers))
    near = [_proximity(recording, first) for first, _ in spells if not (accident and first == result.steps)]
    return Drive(
        result=result,
        actors=[_track(kind, recording.actors[:, number]) for number, kind in enumerate(recording.kinds)],
        speed=np.hypot(car["vx"], car["vy"]).round(2).tolist(),
        shocks=_spans(recording.shocked),
        proximity=spells,
        moments=near + accident,
    )
