"""A user's task, as the round loop sees it."""

import copy
from contextlib import closing
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from fleetgate.errors import InputError, unknown
from fleetgate.scenarios.knobs import definition_sha256
from fleetgate.scenarios.streams import Role
from fleetgate.sim.episode import EpisodeKey
from fleetgate.sim.model import Model, random_model
from fleetgate.sim.own import definition
from fleetgate.sim.own.adapter import Env
from fleetgate.sim.own.episode import GymEpisode
from fleetgate.sim.own.loading import load
from fleetgate.sim.own.outline import Entry, Outline
from fleetgate.sim.own.trial import trying
from fleetgate.sim.task import Scenario, Suite, Task

_ROLES: dict[str, Role] = {
    "train": "validation",
    "id": "id-test",
    **{role: role for role in ("fit", "accept", "ft", "distill")},
}
# A wider bound stands for none.
_LARGEST_BOUND = 1e6


class OwnTask(Task):
    """`named` is the entry point or import path. Only episodes and theta_0 need it imported."""

    engine = "gymnasium"
    typical_steps_per_second = 3000.0

    def __init__(self, named: str, outline: Outline, clients: int) -> None:
        self._named, self._outline, self._clients, self.name = named, outline, clients, outline.name
        self.observation_size, self.action_size = outline.observation_size, outline.action_size
        self.has_violations, self.generic_cost = outline.collisions, not outline.collisions
        self.typical_episode_steps = min(outline.horizon, 100)
        self._loaded: definition.GymTask | None = None

    @cached_property
    def _entries(self) -> dict[str, dict[str, Entry]]:
        """By suite, then by name. The clients' scenarios have one name in both of their suites."""
        ours = self._outline.clients[: self._clients]
        return {
            suite: {f"{'train' if suite == 'id' else suite}/{place:02d}": entry for place, entry in enumerate(entries)}
            for suite, entries in (self._outline.suites() | {"train": ours, "id": ours}).items()
        }

    @cached_property
    def _suites(self) -> dict[str, Suite]:
        def scenario(name: str, entry: Entry) -> Scenario:
            sha256 = definition_sha256({"task": self.name, "d": entry.difficulty, "options": entry.options})
            return Scenario(name, sha256, entry.difficulty, entry.hard)

        return {
            suite: Suite(_ROLES.get(suite, "ood-test"), [scenario(*pair) for pair in entries.items()])
            for suite, entries in self._entries.items()
        }

    def load(self) -> definition.GymTask:
        """The task itself, if it is what the run began with."""
        if self._loaded:
            return self._loaded
        task, scenarios, source_sha256 = load(self._named)
        now = dict(scenarios) | {"source_sha256": source_sha256}
        if changed := [name for name, value in now.items() if value != getattr(self._outline, name)]:
            raise InputError(
                f"the task {self._named} differs from the run's in its {changed[0].removesuffix('_sha256')}; "
                "restore it and restart any service that had loaded it, or start a new run"
            )
        self._loaded = task
        return task

    def clients(self) -> list[Scenario]:
        return self._suites["train"].scenarios

    def suites(self) -> dict[str, Suite]:
        return self._suites

    def initial_model(self, hidden: int) -> Model:
        """Inputs with bounds are scaled to at most 1 in size, and 0 stays 0 where they allow it."""
        task = self.load()
        with trying(self._named), closing(self._env(task, self._outline.clients[0])) as env:
            space = env.observation_space
        assert isinstance(space, Box)
        bounded = (space.low > -_LARGEST_BOUND) & (space.high < _LARGEST_BOUND) & (space.low < space.high)
        low, high = np.where(bounded, space.low, 0), np.where(bounded, space.high, 1)
        offset = np.clip(np.zeros_like(low), low, high).astype(np.float32)
        scale = (1 / np.maximum(offset - low, high - offset)).astype(np.float32)
        return random_model(self.name, offset, scale, hidden, self.action_size, seed=0)

    def start(self, key: EpisodeKey) -> GymEpisode:
        if not (entry := self._entries.get(key.scenario.partition("/")[0], {}).get(key.scenario)):
            raise unknown("scenario", key.scenario, (name for suite in self._entries.values() for name in suite))
        return GymEpisode(self._env(self.load(), entry), key.seed, self._outline.collisions, key.scenario)

    @staticmethod
    def _env(task: definition.GymTask, entry: Entry) -> Env:
        return task.env(definition.Scenario(entry.difficulty, copy.deepcopy(entry.options)))

    def manifest(self) -> dict[str, Any]:
        suites = {
            name: [
                {"name": s.name, "sha256": s.sha256, "d": s.difficulty, "hard": s.hard, "options": entry.options}
                for s, entry in zip(suite.scenarios, self._entries[name].values(), strict=True)
            ]
            for name, suite in self._suites.items()
        }
        return {"clients": suites["train"], "suites": suites}
