"""Who takes part in each round of a run. It follows from the config alone."""

from collections.abc import Callable
from statistics import fmean
from typing import NamedTuple

import numpy as np

from fleetgate.aggregate.selection import distances_from_mean, first_half, least_used_first, lots
from fleetgate.federation.arms import Participation
from fleetgate.federation.config import RunConfig
from fleetgate.scenarios.knobs import definition_sha256
from fleetgate.sim.task import Scenario


class Schedule(NamedTuple):
    called: list[list[int]]  # for each round, in client-id order
    tied: bool = False  # the arm selects by distance, but all the distances are equal


def _seed(config: RunConfig) -> str:
    return f"{config.namespace}/schedule/{config.seed}"


def _everyone(config: RunConfig) -> Schedule:
    return Schedule([list(range(config.client_count))] * config.rounds)


def _random_half(config: RunConfig) -> Schedule:
    called = _everyone(config).called
    for t in range(config.participation.full_rounds, config.rounds):
        called[t] = first_half([(lot,) for lot in lots(_seed(config), t, config.client_count)])
    return Schedule(called)


def _nearest_half(config: RunConfig) -> Schedule:
    distances = distances_from_mean(np.array(config.build_task().client_knobs(), float))
    return Schedule(least_used_first(distances, _seed(config), config.rounds), tied=len(set(distances)) == 1)


def _rotating_half(config: RunConfig) -> Schedule:
    return Schedule(least_used_first([0.0] * config.client_count, _seed(config), config.rounds))


def _first_alone(config: RunConfig) -> Schedule:
    return Schedule([[0]] * config.rounds)


_SCHEDULES: dict[Participation, Callable[[RunConfig], Schedule]] = {
    "everyone": _everyone,
    "random-half": _random_half,
    "nearest-half": _nearest_half,
    "rotating-half": _rotating_half,
    "pooled": _first_alone,
}


def schedule(config: RunConfig) -> Schedule:
    return _SCHEDULES[config.find_arm().participation](config)


def called_in(config: RunConfig, round_: int) -> list[int]:
    return schedule(config).called[round_]


def client_scenarios(config: RunConfig) -> list[Scenario]:
    """The scenario that each client's rates are from. A pooled learner's is all of them, at their mean D."""
    scenarios = config.build_task().clients()
    if not config.find_arm().pooled:
        return scenarios
    sha256 = definition_sha256({"pooled": " ".join(scenario.sha256 for scenario in scenarios)})
    return [Scenario("pooled", sha256, fmean(scenario.difficulty for scenario in scenarios)), *scenarios[1:]]
