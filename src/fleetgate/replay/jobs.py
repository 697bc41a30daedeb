"""The jobs that a replay's worker runs. Only there do they import a simulator."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from fleetgate.core.environment import changes, environment
from fleetgate.core.terminal import one_line
from fleetgate.federation.config import RunConfig
from fleetgate.policy.model import Model
from fleetgate.replay.stored import Plan, Result, TestedModel, pair_up
from fleetgate.replay.trace import Drive, Replay, Roadway, Side, View
from fleetgate.scenarios.maps import MapId, episode_map
from fleetgate.sim.driving.settings import STEP_SECONDS
from fleetgate.sim.driving.task import DrivingTask
from fleetgate.sim.episode import EpisodeKey, EpisodeResult

if TYPE_CHECKING:
    from fleetgate.sim.twin.road_network import TwinMap

_LONGEST_NAME = 22  # that fits above a panel, with its ending


def replay(plan: Plan) -> Replay:
    from fleetgate.policy.actor import Policy
    from fleetgate.replay.recording import record, to_drive
    from fleetgate.replay.roadway import barriers, roadway

    config, key = plan.config, EpisodeKey(plan.pair.scenario, plan.pair.seed)
    task = DrivingTask(config.driving, config.clients, plan.engine)
    recordings = {
        tested.sha256: record(task.start(key), Policy.of(tested.model), key, config.penalty)
        for tested in plan.models
        if tested.model
    }
    twin_map = _twin_map(
        plan.engine, episode_map(task.scenario(key.scenario), key.seed, config.driving.maps_per_stratum)
    )
    lines = barriers(twin_map.network.lines)
    drives = {name: to_drive(recording, lines) for name, recording in recordings.items()}
    sides = [_side(plan, tested, drives.get(tested.sha256)) for tested in plan.models]
    return Replay(
        run_id=plan.run_id,
        round=plan.round,
        episode=plan.pair.episode,
        scenario=key.scenario,
        seed=key.seed,
        engine=plan.engine,
        step_seconds=STEP_SECONDS,
        road=roadway(twin_map),
        sides=(sides[0], sides[-1]),
    )


def replay_as_gif(plan: Plan, view: View) -> bytes:
    from fleetgate.replay.gif import animate

    return animate(replay(plan), view)


class Driven(NamedTuple):
    name: str
    model: Model
    result: EpisodeResult


def episode_as_gif(config: RunConfig, engine: str, number: int, driven: Sequence[Driven], remark: str) -> bytes:
    """An evaluated episode: two models side by side, or one from near and from afar."""
    from fleetgate.replay.gif import Captions, animate

    (pair,) = pair_up([driven[0].result], [driven[-1].result])
    tested = [TestedModel(name, model.sha256, model, Result.of(result)) for name, model, result in driven]
    played = replay(Plan("", 0, config, engine, pair, tested, None))
    names = [one_line(each.name)[-_LONGEST_NAME:] for each in driven]
    heading = f"Episode {number}: {pair.scenario}, engine {engine}"
    return animate(played, captions=Captions(heading, remark, (*names, "The whole route")[:2]))


def road_of(engine: str, map_id: MapId) -> Roadway:
    from fleetgate.replay.roadway import roadway

    return roadway(_twin_map(engine, map_id))


def _twin_map(engine: str, map_id: MapId) -> "TwinMap":
    if engine == "twin":
        from fleetgate.sim.twin.map_cache import load_map

        return load_map(map_id)
    # From the map that was just driven: the twin's cache would start a second MetaDrive.
    from fleetgate.sim.metadrive.conversion import convert
    from fleetgate.sim.metadrive.engine import shared_engine

    return convert(shared_engine().built(map_id))


def _side(plan: Plan, tested: TestedModel, drive: Drive | None) -> Side:
    exact = None if drive is None else drive.result == tested.recorded
    note = None
    if drive is None:
        note = f"The model {tested.name} of round {plan.round} was pruned, so only its recorded result is left."
    elif not exact:
        note = _mismatch(plan, tested, drive.result)
    return Side(
        model=tested.name,
        sha256=tested.sha256,
        recorded=tested.recorded,
        ending=(drive.result if drive else tested.recorded).ending(),
        drive=drive,
        exact=exact,
        note=note,
    )


def _mismatch(plan: Plan, tested: TestedModel, replayed: Result) -> str:
    names = [name for name in Result.model_fields if getattr(replayed, name) != getattr(tested.recorded, name)]
    values = ", ".join(
        f"{name} {getattr(replayed, name)} (recorded {getattr(tested.recorded, name)})" for name in names
    )
    changed = changes(plan.environment, environment()) if plan.environment else []
    cause = "; ".join(changed) or "it may have been tested on another CPU, or with another version"
    return f"This is not the episode that {tested.name} drove in the run: {values}. Likely cause: {cause}."
