"""The learner's rounds: its multiplier, its falling step size, and its epochs."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import fmean
from typing import TYPE_CHECKING, Self

import numpy as np

from fleetgate.core.tensors import State
from fleetgate.learn.fleet.moments import expanded, factored
from fleetgate.learn.learner import Iteration, Learner, Rollout, Sample
from fleetgate.learn.settings import FleetSettings
from fleetgate.policy.model import Model
from fleetgate.sim.task import Task

if TYPE_CHECKING:
    from fleetgate.learn.fleet.update import Update

_REMEMBERED_EPISODES = 100


@dataclass(frozen=True)
class FleetPpo(Learner):
    """It maximises reward - penalty x cost, where penalty = multiplier x the size of a typical episode's return.

    So the multiplier has no unit, and suits rewards of any scale.
    """

    name = "fleet"
    fleet: FleetSettings = FleetSettings()

    @property
    def rollout_steps(self) -> int:
        return self.fleet.rollout_steps

    @property
    def seconds_per_step(self) -> float:
        return 5e-6 + self.fleet.epochs * self.fleet.keep * (6e-6 if self.fleet.backend == "compiled" else 2e-5)

    def first_model(self, task: Task, hidden: int) -> Model:
        settings = self.fleet
        return task.random_model(settings.hidden, settings.reward_hidden, settings.features, settings.history)

    def train(self, model: Model, sample: Sample, state: State) -> Iterator[Iteration]:
        from fleetgate.learn.fleet.batch import make_batch, minibatches

        settings = self.fleet
        update = start_update(model, settings, state)
        while True:
            rollout = sample(model, settings.rollout_steps)
            _note_episodes(rollout, state)
            state["multiplier"] = next_multiplier(state, rollout.share_of_run, settings)
            batch = make_batch(rollout.segments, model, update.values, _penalty(state), settings)
            rate = settings.learning_rate * max(1 - rollout.progress, settings.least_rate)
            started = time.perf_counter()
            chosen = minibatches(batch, rollout.seed, rollout.iteration, settings)
            steps = [update.step(batch, rows, rate) for rows in chosen]
            model = update.model()
            seconds = time.perf_counter() - started
            if settings.adam_memory:
                memory = update.memory()
                state |= {"adam_steps": memory.steps, "adam_moments": factored(memory.second_moments)}
            diagnostics = {name: fmean(step[name] for step in steps) for name in steps[0]}
            diagnostics["explained_variance"] = batch.explained_variance
            diagnostics["lambda_saturation"] = float(state["multiplier"] == settings.multiplier_max)
            yield Iteration(model, diagnostics, seconds)

    def initial_state(self) -> State:
        averages = {"episodes": 0, "unsafe": 0.0, "return_size": 0.0}
        adam = {"adam_steps": 0, "adam_moments": np.zeros(0, np.float32)}
        noise = {"noise_may_fall": True, "first_log_std": []}
        return {"multiplier": self.fleet.multiplier_min, **noise, **averages, **adam}

    def going_on(self) -> Self:
        """The full step size would shake a model that has settled, and every test would send it back."""
        rate = self.fleet.learning_rate * self.fleet.further_rate
        return replace(self, fleet=self.fleet.model_copy(update={"learning_rate": rate}))

    def joining_state(self) -> State:
        """A trained driver needs no low price to get moving, and its noise has fallen already."""
        return self.initial_state() | {"multiplier": self.fleet.multiplier_max, "noise_may_fall": False}

    def telemetry(self, state: State) -> dict[str, float]:
        return {"lambda_local": state["multiplier"]}


def start_update(model: Model, settings: FleetSettings, state: State) -> "Update":
    from fleetgate.learn.fleet.update import AdamMemory, BlasUpdate

    state["first_log_std"] = state["first_log_std"] or model.parameters["log_std"].tolist()
    least_log_std = np.array(state["first_log_std"], np.float32) + math.log(
        settings.least_sigma if state["noise_may_fall"] else 1
    )
    memory = AdamMemory(state["adam_steps"], expanded(state["adam_moments"], model.shapes))
    if settings.backend == "compiled":
        return BlasUpdate(model, settings.clip, least_log_std, memory)
    from fleetgate.learn.fleet.torch_update import TorchUpdate

    return TorchUpdate(model, settings.clip, least_log_std, memory, "cuda" if settings.backend == "cuda" else "cpu")


def _note_episodes(rollout: Rollout, state: State) -> None:
    """Moving averages of C_ind and of |return|."""
    for unsafe, total in zip(rollout.unsafe, rollout.returns, strict=True):
        state["episodes"] += 1
        weight = 1 / min(state["episodes"], _REMEMBERED_EPISODES)
        state["unsafe"] += weight * (unsafe - state["unsafe"])
        state["return_size"] += weight * (abs(total) - state["return_size"])


def _penalty(state: State) -> float:
    """Until there is a return to measure it by, a cost weighs as a reward of 1 would."""
    return float(state["multiplier"] * (state["return_size"] or 1.0))


def next_multiplier(state: State, share_of_run: float, settings: FleetSettings) -> float:
    """log m += clip(C_ind / d_safe - 1, -1, 1) log(m_max / m_min) share_of_run / rise, with m kept between the two.

    So a client that is far too unsafe takes it from the least to the most in the share `rise` of any run.
    """
    if not state["episodes"]:
        return float(state["multiplier"])
    excess = min(state["unsafe"] / settings.d_safe - 1, 1.0)
    span = settings.multiplier_max / settings.multiplier_min
    moved = state["multiplier"] * span ** min(excess * share_of_run / settings.multiplier_rise, 1.0)
    return float(min(max(moved, settings.multiplier_min), settings.multiplier_max))
