"""A user's learner: `function(parameters, rollout, state)` returns the parameters after one iteration."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fleetgate.core import approval
from fleetgate.core.errors import InputError
from fleetgate.core.plugin import Plugin
from fleetgate.core.tensors import State, Tensors
from fleetgate.core.user_code import import_named
from fleetgate.learn.learner import Iteration, MethodLearner, Rollout, Sample, ppo_iteration
from fleetgate.learn.settings import PpoSettings
from fleetgate.policy.model import Model
from fleetgate.sim.episode import NO_PENALTY

_SHOWN = ("observations", "actions", "reward_advantages", "reward_targets", "cost_advantages", "cost_targets")


@dataclass(frozen=True)
class OwnLearner(Plugin, MethodLearner):
    kind = "learner"
    ppo: PpoSettings = PpoSettings()

    @property
    def name(self) -> str:
        return self.path

    @property
    def frozen(self) -> tuple[str, ...]:
        return ()  # it may take its own gradients

    def loaded_on_site(self, sha256: str | None) -> Self:
        """If the site allows it, and has the source that the run began with."""
        imported = import_named(self.kind, self.path, approval.allowed_folders(self.kind, self.path))
        if sha256 not in (None, imported.sha256):
            raise InputError(f"the source of {self} on this site differs from the run's")
        return self.loaded(imported)

    def train(self, model: Model, sample: Sample, state: State) -> Iterator[Iteration]:
        rollout = None
        while True:
            rollout = UserRollout(sample(model, self.ppo.rollout_steps), model, self.ppo, rollout)
            returned = self.call(copy.deepcopy(model.parameters), rollout, state["own"])
            model = model.with_parameters(self.as_parameters(returned, model.parameters))
            self.check_state(state)
            yield Iteration(model, rollout.diagnostics)

    def initial_state(self) -> State:
        return {"own": {}}  # nested, so that the user's keys cannot meet ours in its file


class UserRollout:
    """One iteration's experience as a user's learner sees it, with our PPO update to call on."""

    def __init__(self, rollout: Rollout, model: Model, settings: PpoSettings, last: "UserRollout | None") -> None:
        from fleetgate.learn.advantages import make_batch

        self._rollout, self._model, self._settings = rollout, model, settings
        self._batch = make_batch(rollout.segments, model, NO_PENALTY, settings)
        for name in _SHOWN:
            setattr(self, name, getattr(self._batch, name).copy())
        self.inputs, self.unsafe = model.inputs(self._batch.observations), list(rollout.unsafe)
        self.random = np.random.default_rng([rollout.seed, rollout.iteration])
        self.diagnostics: dict[str, float] = {}
        # Adam's moments hold only while the parameters are the ones that it produced.
        self._ppo: Any = last._ppo if last and last._ppo and _equal(last._ppo.model(), model) else None

    def ppo(self, advantages: ArrayLike) -> Tensors:
        """The parameters after PPO's epochs over this rollout, with these advantages for the actor."""
        from fleetgate.learn.ppo import start_ppo

        values = np.array(advantages, np.float64)
        if values.shape != (len(self._batch.actions),):
            raise ValueError(f"ppo takes {len(self._batch.actions)} advantages, not an array of shape {values.shape}")
        self._ppo = self._ppo or start_ppo(self._model, self._settings)
        iteration = ppo_iteration(self._ppo, self._settings, self._rollout, self._batch, values)
        self.diagnostics = iteration.diagnostics
        return copy.deepcopy(iteration.model.parameters)


def _equal(a: Model, b: Model) -> bool:
    return all(np.array_equal(tensor, b.parameters[name]) for name, tensor in a.parameters.items())
