"""Sampling the Gaussian policy, through episodes that carry over from one rollout to the next."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fleetgate.errors import InputError
from fleetgate.scenarios import draws
from fleetgate.sim.episode import Episode, EpisodeKey, EpisodeResult, Penalty, Step
from fleetgate.sim.model import Array, Model
from fleetgate.sim.rollout import summarise
from fleetgate.sim.task import Task


class Segment(NamedTuple):
    """Consecutive steps of one episode."""

    observations: Array  # one more than there are steps
    actions: Array  # as sampled, not clipped
    steps: list[Step]
    already_unsafe: bool  # before the first of these steps


def sample_action(model: Model, observation: Array, seed: int, step: int) -> Array:
    log_std = model.parameters["log_std"]
    noise = draws.normal(seed, draws.Component.POLICY, len(log_std), entity=step).astype(np.float32)
    return np.asarray(model.mean_action(observation) + np.exp(log_std) * noise, dtype=np.float32)


class Sampler:
    def __init__(self, task: Task, keys: Iterator[EpisodeKey], penalty: Penalty) -> None:
        self._task, self._keys, self._penalty = task, keys, penalty
        self._current: tuple[EpisodeKey, Episode, list[Step]] | None = None
        self.started: list[EpisodeKey] = []
        self.finished: list[EpisodeResult] = []

    def rollout(self, model: Model, steps: int) -> list[Segment]:
        """Exactly `steps` steps."""
        segments = []
        while steps:
            segments.append(self.segment(model, steps))
            steps -= len(segments[-1].steps)
        return segments

    def segment(self, model: Model, limit: int | None = None) -> Segment:
        """Go on to the end of the episode, or for `limit` steps."""
        key, episode, history = self._current or self._next_episode()
        already_unsafe = any(step.unsafe for step in history)
        observations, first = [episode.observation], len(history)
        actions: list[Array] = []
        while len(actions) != limit and (not history or history[-1].outcome is None):
            actions.append(sample_action(model, episode.observation, key.seed, len(history)))
            history.append(episode.step(actions[-1]))
            observations.append(episode.observation)
        self._current = (key, episode, history)
        if history[-1].outcome is not None:
            self.finished.append(summarise(key, episode, history, self._penalty))
            self._current = None
        return Segment(np.stack(observations), np.stack(actions), history[first:], already_unsafe)

    def _next_episode(self) -> tuple[EpisodeKey, Episode, list[Step]]:
        key = next(self._keys, None)
        if key is None:
            raise InputError(f"a round has only {len(self.started)} training seeds for a client; lower iterations")
        self.started.append(key)
        return key, self._task.start(key), []


def sample_episode(task: Task, model: Model, key: EpisodeKey, penalty: Penalty) -> tuple[Segment, EpisodeResult]:
    sampler = Sampler(task, iter([key]), penalty)
    return sampler.segment(model), sampler.finished[0]
