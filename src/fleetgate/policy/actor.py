"""A model's actor, compiled. Every engine acts through it, so an action has one definition."""

import math
from typing import NamedTuple, Self

import numpy as np

from fleetgate.core.arrays import Array
from fleetgate.core.errors import InputError
from fleetgate.core.jit import kernel
from fleetgate.policy import compiled_draws as draws
from fleetgate.policy import compiled_features, features, history, mlp
from fleetgate.policy.model import Model, Noise
from fleetgate.scenarios.draws import Component

_POLICY = int(Component.POLICY)


class Policy(NamedTuple):
    actor: mlp.Mlp
    offset: Array
    scale: Array
    dense: int  # as in `mlp.SparseInputs`
    sigma: Array
    observation_size: int
    history_size: int  # values that follow the observation's in what it reads
    reads_features: bool
    # Scratch space, so a policy serves one thread.
    columns: mlp.Indices
    values: Array
    hidden: Array
    features: Array  # and then the history
    feature_scratch: compiled_features.Scratch

    @classmethod
    def of(cls, model: Model) -> Self:
        actor = mlp.pack(model, "actor")
        return cls(
            actor=actor,
            offset=model.offset,
            scale=model.scale,
            dense=mlp.dense_inputs(model),
            sigma=np.exp(model.parameters["log_std"]),
            observation_size=model.network.observation_size,
            history_size=model.network.history_size,
            reads_features=model.network.features is not None,
            columns=np.zeros(model.network.input_size, np.int32),
            values=np.zeros(model.network.input_size, np.float32),
            hidden=mlp.hidden_units(actor),
            features=np.zeros(features.SIZE + model.network.history_size, np.float32),
            feature_scratch=compiled_features.scratch(),
        )

    def act(self, observation: Array, noise: Noise | None = None) -> Array:
        """The mean action, or a sample. Any history follows the observation."""
        size = self.observation_size + self.history_size
        if np.shape(observation) != (size,):
            raise InputError(f"the model takes {size} values, not an array of shape {np.shape(observation)}")
        action = np.empty(len(self.sigma), np.float32)
        mean_action(self, np.ascontiguousarray(observation, np.float32), action)
        if noise:
            add_noise(self.sigma, noise.seed, noise.step, action)
        return action

    def remember(self, observation: Array, action: Array, earlier: Array) -> None:
        if self.history_size:
            remember(observation, action, earlier)


@kernel
def read_features(policy: Policy, observation: Array) -> None:
    """Into `policy.features`."""
    compiled_features.compute(observation, policy.feature_scratch, policy.features)
    for i in range(policy.history_size):
        policy.features[features.SIZE + i] = observation[policy.observation_size + i]


@kernel
def remember(observation: Array, action: Array, earlier: Array) -> None:
    """Put a step at the head of a history, which drops its oldest."""
    for i in range(len(earlier) - 1, history.PER_STEP - 1, -1):
        earlier[i] = earlier[i - history.PER_STEP]
    for i in range(history.COMMANDS):
        earlier[i] = min(max(action[i], -1), 1)
    for i in range(len(history.RESPONSE)):
        earlier[history.COMMANDS + i] = history.GAIN[i] * observation[history.RESPONSE[i]] + history.SHIFT[i]


@kernel
def mean_action(policy: Policy, observation: Array, action: Array) -> None:
    if policy.reads_features:
        read_features(policy, observation)
        observation = policy.features
    count = mlp.gather(observation, policy.offset, policy.scale, policy.dense, policy.columns, policy.values)
    mlp.forward(policy.actor, policy.columns[:count], policy.values[:count], policy.hidden, action)
    # A network that overflows commands nothing, so that a diverging model can still be scored.
    for i in range(len(action)):
        if math.isnan(action[i]):
            action[i] = 0


@kernel
def add_noise(sigma: Array, seed: int, step: int, action: Array) -> None:
    for i in range(len(action)):
        action[i] += sigma[i] * np.float32(draws.normal(seed, _POLICY, step, i))
