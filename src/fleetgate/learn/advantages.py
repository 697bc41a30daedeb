"""From sampled segments to advantages and critic targets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleetgate.learn.experience import Segment
from fleetgate.learn.settings import PpoSettings
from fleetgate.sim.episode import Penalty
from fleetgate.sim.model import Array, Model

Vector = NDArray[np.float64]
NO_PENALTY = Penalty(lambda2=0.0, lambda3=0.0)


class Batch(NamedTuple):
    inputs: Array  # scaled observations
    actions: Array
    reward_advantages: Vector
    reward_targets: Vector
    cost_advantages: Vector
    cost_targets: Vector
    cost_live: NDArray[np.bool_]  # up to and including the episode's first unsafe step


def gae(rewards: Sequence[float], values: Vector, bootstrap: bool, gamma: float, decay: float) -> Vector:
    """A_t = sum_k (gamma decay)^k delta_(t+k), where delta_t = r_t + gamma V_(t+1) - V_t.

    `values` includes the state after the last step, which counts as 0 unless `bootstrap`.
    """
    advantages = np.zeros(len(rewards))
    following, running = values[len(rewards)] if bootstrap else 0.0, 0.0
    for t in reversed(range(len(rewards))):
        running = rewards[t] + gamma * following - values[t] + gamma * decay * running
        advantages[t], following = running, values[t]
    return advantages


def _segment_batch(segment: Segment, model: Model, penalty: Penalty, ppo: PpoSettings) -> Batch:
    values, risks = (
        model.forward(critic, segment.observations)[:, 0].astype(np.float64)
        for critic in ("reward_critic", "cost_critic")
    )
    length, outcome = len(segment.steps), segment.steps[-1].outcome
    rewards = [penalty.reward(step) for step in segment.steps]
    reward_advantages = gae(rewards, values, outcome in (None, "timeout"), ppo.gamma, ppo.gae_lambda)

    # The first unsafe event ends the cost stream, and so does the horizon. Only a rollout's cut does not.
    costs = [] if segment.already_unsafe else [float(step.unsafe) for step in segment.steps]
    if 1.0 in costs:
        costs = costs[: costs.index(1.0) + 1]
    cost_advantages = np.zeros(length)
    cut = outcome is None and 1.0 not in costs
    cost_advantages[: len(costs)] = gae(costs, risks, cut, ppo.gamma_cost, ppo.gae_lambda)
    return Batch(
        inputs=model.inputs(segment.observations[:-1]),
        actions=segment.actions,
        reward_advantages=reward_advantages,
        reward_targets=reward_advantages + values[:-1],
        cost_advantages=cost_advantages,
        cost_targets=cost_advantages + risks[:-1],
        cost_live=np.arange(length) < len(costs),
    )


def make_batch(segments: Sequence[Segment], model: Model, penalty: Penalty, ppo: PpoSettings) -> Batch:
    batches = [_segment_batch(segment, model, penalty, ppo) for segment in segments]
    return Batch(*(np.concatenate(column) for column in zip(*batches, strict=True)))


def standardised(advantages: Vector) -> Vector:
    return np.asarray((advantages - advantages.mean()) / (advantages.std() + 1e-8))
