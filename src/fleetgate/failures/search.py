"""Searching the six knobs for the scenarios in which a driver is most often unsafe.

SciPy's differential evolution searches on the twin, with the same episode seeds at every point. The highest of many
noisy rates is too high, so the points that it finds are measured again: on fresh seeds, and in MetaDrive.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy  # which loads a subpackage at its first use; most processes need none

from fleetgate.core.arrays import Vector
from fleetgate.core.pool import WorkerPool
from fleetgate.federation.config import RunConfig
from fleetgate.federation.evaluator import PoolEvaluator
from fleetgate.federation.report_card import report_card
from fleetgate.policy.model import Model
from fleetgate.scenarios.knobs import Knobs, definition_sha256
from fleetgate.sim.driving.own_client import OwnClient
from fleetgate.sim.episode import EpisodeKey, EpisodeResult, by_scenario
from fleetgate.sim.task import Suite
from fleetgate.store.records import Row

_POPULATION, _GENERATIONS = 3 * len(Knobs._fields), 8
FOUND = 3
_APART = 0.4  # between any two that are reported, in levels
_SEARCH_ROUND, _FRESH_ROUND = 1, 2  # of the stream whose round 0 `evaluate` takes


class Budget(NamedTuple):
    """Episodes of each point."""

    search: int
    twin: int
    metadrive: int

    @classmethod
    def of(cls, episodes: int) -> "Budget":
        """From `--episodes`. Users raise that to see rare causes, which must not make the search take an hour."""
        size = min(episodes, 10)
        return cls(10 * size, 100 * size, 4 * size)

    @property
    def at_most(self) -> int:
        return _POPULATION * (_GENERATIONS + 1) * self.search + FOUND * (self.twin + self.metadrive)


def as_client(knobs: Knobs, car: Row) -> OwnClient:
    keys = knobs._asdict() | car
    return OwnClient(name=f"worst/{definition_sha256(keys)[:8]}", **keys)


def shared_car(config: RunConfig, clients: Sequence[int]) -> Row:
    """The keys that give those clients their car, if they all have the same."""
    listed = [config.clients[client] for client in set(clients)] if isinstance(config.clients, list) else []
    cars = [own.model_dump(include={"vehicle", "friction", "noise", "delay"}, exclude_none=True) for own in listed]
    return cars[0] if cars and all(car == cars[0] for car in cars) else {}


def worst_knobs(unsafe: Callable[[list[Knobs]], Sequence[float]], seed: int) -> dict[Knobs, float]:
    """The worst few points that lie apart, worst first. `unsafe` measures several points at once."""
    seen: dict[Knobs, float] = {}

    def safety(columns: Vector) -> Vector:
        points = [Knobs(*point) for point in columns.T.round(2).tolist()]
        if new := [point for point in dict.fromkeys(points) if point not in seen]:
            seen.update(zip(new, unsafe(new), strict=True))
        return -np.array([seen[point] for point in points])

    # The worst case is often at an end of a knob's range, which a search within the range would only approach.
    scipy.optimize.differential_evolution(
        lambda columns: safety(columns.clip(0, 1)),
        [(-0.15, 1.15)] * len(Knobs._fields),
        popsize=_POPULATION // len(Knobs._fields),
        maxiter=_GENERATIONS,
        tol=0,
        seed=seed,
        polish=False,
        updating="deferred",
        vectorized=True,
    )
    found: dict[Knobs, float] = {}
    for point in sorted(seen, key=seen.__getitem__, reverse=True):
        if len(found) < FOUND and all(math.dist(point, other) >= _APART for other in found):
            found[point] = seen[point]
    return found


@dataclass(frozen=True)
class Search:
    config: RunConfig
    model: Model
    pool: WorkerPool
    budget: Budget
    on_episode: Callable[[EpisodeResult], None]
    car: Row

    def worst(self) -> list[Row]:
        """By their rates on the fresh twin episodes, the worst first."""

        def unsafe(points: list[Knobs]) -> list[float]:
            cards = self._cards(points, "twin", _SEARCH_ROUND, self.budget.search)
            return [card["c_ind"] for card in cards]

        found = worst_knobs(unsafe, self.config.seed % 2**32)
        twin = self._cards(list(found), "twin", _FRESH_ROUND, self.budget.twin)
        metadrive = self._cards(list(found), "metadrive", _FRESH_ROUND, self.budget.metadrive)
        rows: list[Row] = [
            {
                "name": as_client(point, self.car).name,
                "car": self.car,
                "knobs": point._asdict(),
                "searched_c_ind": rate,
                "twin": fresh,
                "metadrive": real,
            }
            for (point, rate), fresh, real in zip(found.items(), twin, metadrive, strict=True)
        ]
        return sorted(rows, key=lambda row: -row["twin"]["c_ind"])

    def _cards(self, points: list[Knobs], engine: str, round_: int, episodes: int) -> list[Row]:
        config = self.config.model_copy(update={"clients": [as_client(point, self.car) for point in points]})
        scenarios, seeds = config.build_task(engine).clients(), config.streams.seeds("validation", round_, 0, episodes)
        keys = [EpisodeKey(scenario.name, seed) for scenario in scenarios for seed in seeds]
        results = by_scenario(PoolEvaluator(config, self.pool).evaluate(self.model, keys, engine, self.on_episode))
        cards = (report_card(results[scenario.name], Suite("validation", [scenario])) for scenario in scenarios)
        return [{name: value for name, value in card.items() if name != "scenarios"} for card in cards]
