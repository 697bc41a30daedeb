"""`fleetgate/Drive-v0`: the driving task as a Gymnasium env."""

import warnings
import weakref
from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium
import numpy as np

from fleetgate.core.errors import InputError
from fleetgate.core.settings import validated
from fleetgate.scenarios.streams import MAX_EPISODES, Streams
from fleetgate.sim.driving.episode import DrivingEpisode
from fleetgate.sim.driving.own_client import OwnClient
from fleetgate.sim.driving.settings import DrivingSettings
from fleetgate.sim.driving.task import DrivingTask
from fleetgate.sim.episode import Action, EpisodeKey, Observation, Penalty


class _HeadlessError(InputError, TypeError):
    """Stable-Baselines3 asks every env for pictures first, and after a TypeError asks again without."""


class DriveEnv(gymnasium.Env[Observation, Action]):
    """`scenario` is a name from the manifest, such as "train/03", or a dict with the keys of a [[clients]] table."""

    _metadrive_user: ClassVar["weakref.ref[DrivingEpisode] | None"] = None

    def __init__(
        self, engine: str = "metadrive", scenario: str | Mapping[str, Any] = "train/00", render_mode: None = None
    ) -> None:
        if render_mode is not None:
            raise _HeadlessError("fleetgate/Drive-v0 runs headless, and has no render modes")
        if isinstance(scenario, str):
            self._task = DrivingTask(DrivingSettings(), engine=engine)
            self._scenario = self._task.scenario(scenario).name
        else:
            own = validated(OwnClient, dict(scenario), "scenario")
            self._task = DrivingTask(DrivingSettings(), [own], engine)
            self._scenario = self._task.clients()[0].name
        self.observation_space = gymnasium.spaces.Box(0, 1, (self._task.observation_size,), np.float32)
        self.action_space = gymnasium.spaces.Box(-1, 1, (self._task.action_size,), np.float32)
        self._episode: DrivingEpisode | None = None
        self._actions: list[Action] = []
        self._was_unsafe = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        # Development seeds, so that nothing learnt or tuned here has seen a run's or a test's episodes.
        block, index = divmod(int(self.np_random.integers(2**62)) if seed is None else seed, MAX_EPISODES)
        self._key = EpisodeKey(self._scenario, Streams("development", block).seeds("train", 0, 0)[index])
        self._actions, self._was_unsafe = [], False
        self._episode = self._replay()
        return self._episode.observation, self._info(self._episode, cost=0.0, proximity=False)

    def step(self, action: Action) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if self._episode is None:
            raise gymnasium.error.ResetNeeded("no episode is running; call reset() first")
        displaced = DriveEnv._metadrive_user is None or DriveEnv._metadrive_user() is not self._episode
        if displaced and self._task.engine == "metadrive":
            warnings.warn(
                "MetaDrive holds one world per process, so this episode is replayed after another env's. "
                "That is exact but slow: give each env its own process, as AsyncVectorEnv does.",
                stacklevel=2,
            )
            self._episode = self._replay()
        step = self._episode.step(action)
        self._actions.append(np.array(action, dtype=np.float64))
        info = self._info(self._episode, cost=float(step.unsafe and not self._was_unsafe), proximity=step.proximity)
        self._was_unsafe |= step.unsafe
        if step.outcome:
            info |= {"outcome": step.outcome, "is_success": step.outcome == "success"}
            self._episode = None
        timeout = step.outcome == "timeout"
        return step.observation, Penalty().reward(step), bool(step.outcome) and not timeout, timeout, info

    def _replay(self) -> DrivingEpisode:
        episode = self._task.start(self._key)
        if self._task.engine == "metadrive":
            DriveEnv._metadrive_user = weakref.ref(episode)
        for action in self._actions:
            episode.step(action)
        return episode

    @staticmethod
    def _info(episode: DrivingEpisode, cost: float, proximity: bool) -> dict[str, Any]:
        return {"cost": cost, "proximity": proximity, "speed": episode.speed, "vru_count": episode.people}
