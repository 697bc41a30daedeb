"""How true the twin is to MetaDrive, on maps that nothing was trained or fitted on."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import spearmanr

from fleetgate.core.errors import unknown
from fleetgate.core.pool import WorkerPool
from fleetgate.core.simd import LANES
from fleetgate.federation.config import RunConfig
from fleetgate.federation.evaluator import PoolEvaluator, in_order
from fleetgate.federation.interfaces import OnEpisode
from fleetgate.federation.report_card import paired_differences, report_card
from fleetgate.policy.actor import Policy
from fleetgate.policy.model import Model
from fleetgate.scenarios import observation
from fleetgate.scenarios.variation import of_episode
from fleetgate.sim.driving.episode import DrivingEpisode
from fleetgate.sim.driving.scene import Scene
from fleetgate.sim.driving.settings import STEP_SECONDS
from fleetgate.sim.driving.task import DrivingTask
from fleetgate.sim.episode import EpisodeKey
from fleetgate.sim.task import Suite
from fleetgate.sim.twin import step
from fleetgate.sim.twin.dynamics import DT
from fleetgate.sim.twin.engine import TwinEpisode

RATES = ("sr", "cr", "or", "v_prox", "c_ind")
_PARTS = {
    "ego": observation.EGO,
    "navigation": observation.NAVIGATION,
    "actors": observation.ACTORS,
    "lidar": observation.LIDAR,
}
_FLAGS = ["arrived", "offroad"]
_NOTABLE = 0.01  # of an observation's range


class Differences(NamedTuple):
    observation: NDArray[np.float32]  # a row a step, with every actor where the original has it
    flags_agree: NDArray[np.bool_]  # likewise, on arrival and off-road
    traffic: NDArray[np.float64]  # metres, for each step and moving vehicle, with only the ego and people so placed


def _pin(twin: TwinEpisode, original: Scene, vehicles: int) -> None:
    """Put the first `vehicles`, and the people, where the original has them."""
    people = slice(len(original.vehicles), None)
    twin.scene.actors[people] = original.actors[people]
    twin.scene.actors["present"][:vehicles] = original.actors["present"][:vehicles]
    twin.state["applied"], twin.state["steps"] = original.state[0]["applied"], original.state[0]["steps"]
    for i, actor in enumerate(original.actors[:vehicles]):
        before = twin.world.pilots[i]["heading"]
        turned = math.remainder(math.atan2(actor["sin"], actor["cos"]) - before, math.tau)
        heading = before + turned + turned * DT / STEP_SECONDS
        pose = {f"seen_{name}": actor[name] for name in ("x", "y", "cos", "sin")} | {"seen_heading": before + turned}
        pose |= {"x": actor["x"] + DT * actor["vx"], "y": actor["y"] + DT * actor["vy"], "heading": heading}
        pose |= {"cos": math.cos(heading), "sin": math.sin(heading), "vx": actor["vx"], "vy": actor["vy"]}
        for name, value in (pose | {"yaw_rate": turned / STEP_SECONDS}).items():
            twin.world.motion[name][i // LANES, i % LANES] = value


def compare_steps(original: DrivingEpisode, pinned: TwinEpisode, free: TwinEpisode, policy: Policy) -> Differences:
    """Play the original to its end, and hold two twins to it after each step.

    `pinned` is given every actor's pose. `free` is given only the ego's and the people's, and drives its own traffic.
    Both are fresh episodes of the original's key, with no observation noise.
    """
    scene, vehicles = original.scene, len(original.scene.vehicles)
    pinned.world.tally["awake"] = vehicles
    observations, agreed, apart = [], [], []
    while not original.state["outcome"]:
        original.play(policy, limit=1)
        _pin(pinned, scene, vehicles)
        step.report(pinned.network, pinned.scene, pinned.world)
        observations.append(pinned.scene.observation - original.observation)
        agreed.append(pinned.state[_FLAGS] == original.state[_FLAGS])

        step.advance(free.network, free.scene, free.world)
        _pin(free, scene, 1)
        step.report(free.network, free.scene, free.world)
        ours, theirs = free.scene.actors[:vehicles], scene.actors[:vehicles]
        moving = free.world.pilots["moving"] & theirs["present"]
        apart.append(np.hypot(ours["x"] - theirs["x"], ours["y"] - theirs["y"])[moving])
    return Differences(np.abs(observations), np.array(agreed), np.concatenate(apart))


def held_out(config: RunConfig, name: str) -> Suite:
    """Any suite's scenarios, on the validation stream, so that no test's seeds are spent."""
    suites = config.build_task().suites()
    if name not in suites:
        raise unknown("suite", name, suites)
    return suites[name]._replace(role="validation")


def compare_episode(config: RunConfig, model: Model, key: EpisodeKey) -> Differences:
    metadrive, twin = (DrivingTask(config.driving, config.clients, engine) for engine in ("metadrive", "twin"))
    noisy = of_episode(twin.scenario(key.scenario), key.seed)
    quiet = noisy.shift.car._replace(observation_noise=0.0)
    scenario = replace(noisy, shift=replace(noisy.shift, car=quiet, cars=()))
    original, pinned, free = (task.start_scenario(scenario, key.seed) for task in (metadrive, twin, twin))
    assert isinstance(pinned, TwinEpisode)
    assert isinstance(free, TwinEpisode)
    return compare_steps(original, pinned, free, Policy.of(model))


def equal_state_errors(episodes: Sequence[Differences]) -> dict[str, Any]:
    errors, agreed, traffic = map(np.concatenate, zip(*episodes, strict=True))
    parts = {
        name: {"mean": float(errors[:, part].mean()), "share_over_0.01": float((errors[:, part] > _NOTABLE).mean())}
        for name, part in _PARTS.items()
    }
    median, p90 = np.percentile(traffic, (50, 90)).tolist() if len(traffic) else (None, None)
    return {
        "episodes": len(episodes),
        "steps": len(errors),
        "observation": parts,
        "steps_with_another_ending": int((~agreed).sum()),
        "traffic_position": {"median": median, "p90": p90},
    }


def rank_agreement(policies: Sequence[Mapping[str, Any]]) -> float | None:
    """Spearman's rho between the engines, over each scenario's C_ind pooled over the policies."""
    pooled = [
        np.mean([[row["c_ind"] for row in policy[engine]["scenarios"]] for policy in policies], axis=0)
        for engine in ("metadrive", "twin")
    ]
    return float(spearmanr(*pooled).statistic) if all(np.ptp(rates) for rates in pooled) else None


@dataclass(frozen=True)
class Check:
    config: RunConfig
    pool: WorkerPool
    suite: Suite
    episodes: int  # of each scenario in MetaDrive. They are the first of the twin's.
    twin_episodes: int

    def equal_states(self, model: Model) -> dict[str, Any]:
        keys = self.suite.episodes(self.config.streams, 0, 1)
        return equal_state_errors(
            list(in_order([self.pool.submit(compare_episode, self.config, model, k) for k in keys]))
        )

    def outcomes(self, model: Model, on_episode: OnEpisode) -> dict[str, Any]:
        """`on_episode` hears of MetaDrive's episodes, which take nearly all of the time."""
        evaluator, streams = PoolEvaluator(self.config, self.pool), self.config.streams
        few, many = (
            self.suite.episodes(streams, 0, n) for n in (self.episodes, max(self.episodes, self.twin_episodes))
        )
        real = evaluator.evaluate(model, few, "metadrive", on_episode)
        twin = dict(zip(many, evaluator.evaluate(model, many, "twin", lambda _: None), strict=True))
        same = [twin[key] for key in few]
        cards = {"metadrive": report_card(real, self.suite), "twin": report_card(list(twin.values()), self.suite)}
        return cards | {
            "model_sha256": model.sha256,
            "gap": {rate: cards["twin"][rate] - cards["metadrive"][rate] for rate in RATES},
            "paired_gap": paired_differences(same, real),
            "same_outcome": float(np.mean([a.outcome == b.outcome for a, b in zip(same, real, strict=True)])),
        }
