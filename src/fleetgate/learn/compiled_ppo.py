"""The PPO update as one compiled routine. `torch_ppo` defines the losses, and tests hold this to it.

The three networks share no parameter, and Adam treats each parameter alone. So each network takes a whole
epoch by itself, and stays in the CPU's cache meanwhile.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fleetgate.core import simd
from fleetgate.core.arrays import Array, Vector
from fleetgate.core.jit import helper, inlined, kernel
from fleetgate.core.tensors import Tensors
from fleetgate.learn import backprop
from fleetgate.learn.adam import Adam, adam_step
from fleetgate.learn.advantages import Batch, standardised
from fleetgate.learn.backprop import Workspace
from fleetgate.learn.minibatches import Epoch
from fleetgate.learn.settings import PpoSettings
from fleetgate.policy import mlp
from fleetgate.policy.mlp import Mlp, SparseInputs
from fleetgate.policy.model import Model, Parameters
from fleetgate.policy.network import NETWORKS


class _Objective(NamedTuple):
    """The actor's has `actions`, and its `targets` are advantages. A critic's has none."""

    targets: Array
    live: Array  # 1 for each row that counts, else 0
    actions: Array
    log_probabilities: Array  # before the update
    clip: float
    train_sigma: bool


@inlined
def _log_probability(means: Array, actions: Array, log_std: Array, precision: Array) -> float:
    total = 0.0
    for i in range(len(actions)):
        total -= 0.5 * (actions[i] - means[i]) ** 2 * precision[i] + log_std[i]
    return total


@helper
def _policy_errors(actor: Mlp, objective: _Objective, count: int, work: Workspace) -> None:
    """The slope of -mean(min(r A, clip(r) A)), for the probability ratio r, in each mean m and in log sigma.

    It is -A r / count times (a - m) / sigma^2 and ((a - m)^2 / sigma^2 - 1), or 0 where the clip holds.
    """
    log_std, slope = actor.matrix[actor.log_std_row], work.gradient[actor.log_std_row]
    for i in range(work.outputs.shape[1]):
        slope[i], work.precision[i] = 0, math.exp(-2 * log_std[i])
    for r in range(count):
        row, means = work.rows[r], work.outputs[r]
        current = _log_probability(means, objective.actions[row], log_std, work.precision)
        ratio, advantage = math.exp(current - objective.log_probabilities[row]), objective.targets[row]
        clipped = ratio > 1 + objective.clip if advantage > 0 else ratio < 1 - objective.clip
        weight = 0.0 if clipped else -advantage * ratio / count
        for i in range(len(means)):
            deviation = objective.actions[row, i] - means[i]
            work.errors[r, i] = weight * deviation * work.precision[i]
            slope[i] += objective.train_sigma * weight * (deviation * deviation * work.precision[i] - 1)


@kernel
def _train(
    network: Mlp,
    adam: Adam,
    steps_before: int,
    objective: _Objective,
    inputs: SparseInputs,
    epoch: Epoch,
    work: Workspace,
) -> None:
    for step in range(len(epoch)):
        count = 0
        for row in epoch[step]:
            work.rows[count] = row
            count += objective.live[row] > 0
        backprop.forward(network, inputs, count, work)
        if len(objective.actions):
            _policy_errors(network, objective, count, work)
        else:
            for r in range(count):
                work.errors[r, 0] = (work.outputs[r, 0] - objective.targets[work.rows[r]]) / count
        backprop.backward(network, inputs, count, work)
        adam_step(network.matrix, work.gradient, adam, steps_before + step + 1)


class CompiledPpo:
    """Networks with a fresh Adam, whose state lasts as long as this object."""

    def __init__(self, model: Model, settings: PpoSettings, proximal: float = 0.0) -> None:
        self._template, self._settings, self._steps = model, settings, 0
        self._networks = {name: mlp.pack(model, name) for name in NETWORKS}
        parameter_count = sum(array.size for array in model.parameters.values())
        self._adams = {
            name: Adam(
                first_moment=simd.aligned_zeros(*network.matrix.shape),
                second_moment=simd.aligned_zeros(*network.matrix.shape),
                learning_rate=settings.learning_rate,
                proximal=proximal / parameter_count,
                anchor=network.matrix.copy(),
            )
            for name, network in self._networks.items()
        }
        self._work: dict[str, Workspace] = {}

    def update(self, batch: Batch, advantages: Vector, epochs: Iterable[Epoch]) -> dict[str, float]:
        scores, always = standardised(advantages).astype(np.float32), np.ones(len(advantages), np.float32)
        before = self._log_probabilities(batch)
        no_policy = (batch.actions[:0], always[:0], 0.0, False)
        objectives = {
            "actor": _Objective(scores, always, batch.actions, before, self._settings.clip, self._settings.train_sigma),
            "reward_critic": _Objective(batch.reward_targets.astype(np.float32), always, *no_policy),
            "cost_critic": _Objective(batch.cost_targets.astype(np.float32), batch.cost_live * always, *no_policy),
        }
        for epoch in epochs:
            for name, network in self._networks.items():
                if name not in self._work or len(self._work[name].rows) != epoch.shape[1]:
                    self._work[name] = backprop.workspace(network, epoch.shape[1])
                _train(network, self._adams[name], self._steps, objectives[name], batch.inputs, epoch, self._work[name])
            self._steps += len(epoch)

        change = self._log_probabilities(batch) - before
        ratio, clip = np.exp(change), self._settings.clip
        losses = {"policy_loss": -np.minimum(ratio * scores, ratio.clip(1 - clip, 1 + clip) * scores).mean()}
        for name in NETWORKS[1:]:
            errors = mlp.predict(self._networks[name], batch.inputs)[:, 0] - objectives[name].targets
            live = objectives[name].live
            losses[f"{name}_loss"] = 0.5 * (live * np.square(errors)).sum() / max(live.sum(), 1)
        losses |= {"approx_kl": (ratio - 1 - change).mean(), "clip_fraction": (np.abs(ratio - 1) > clip).mean()}
        return {name: float(value) for name, value in losses.items()}

    def shift(self, change: Tensors) -> None:
        for name, network in self._networks.items():
            for key, view in mlp.views(network, self._template.network, name).items():
                view += change.get(key, 0)

    def model(self) -> Model:
        return self._as_model({name: network.matrix for name, network in self._networks.items()})

    def gradients(self) -> Model:
        """Of the last minibatch's loss, without FedProx's term, shaped as a model."""
        return self._as_model({name: work.gradient for name, work in self._work.items()})

    def _as_model(self, matrices: dict[str, Array]) -> Model:
        parameters: Parameters = {}
        for name, matrix in matrices.items():
            parameters |= mlp.unpack(self._networks[name]._replace(matrix=matrix), self._template.network, name)
        return self._template.with_parameters(parameters)

    def _log_probabilities(self, batch: Batch) -> Array:
        actor = self._networks["actor"]
        log_std = actor.matrix[actor.log_std_row, : batch.actions.shape[1]]
        z = (batch.actions - mlp.predict(actor, batch.inputs)) * np.exp(-log_std)
        return np.asarray((-0.5 * np.square(z) - log_std).sum(axis=1), np.float32)
