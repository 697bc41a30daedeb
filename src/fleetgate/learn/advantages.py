"""From sampled segments to advantages and critic targets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleetgate.core.arrays import Array, Vector
from fleetgate.core.jit import kernel
from fleetgate.learn.experience import Segment
from fleetgate.learn.settings import PpoSettings
from fleetgate.policy import mlp
from fleetgate.policy.model import Model
from fleetgate.policy.network import NETWORKS
from fleetgate.sim.episode import Penalty


class Batch(NamedTuple):
    observations: Array
    inputs: mlp.SparseInputs  # the same, scaled
    actions: Array
    reward_advantages: Vector
    reward_targets: Vector
    cost_advantages: Vector
    cost_targets: Vector
    cost_live: NDArray[np.bool_]  # up to and including the episode's first unsafe step


@kernel
def gae(rewards: Vector, values: Vector, bootstrap: float, gamma: float, lambda_: float, advantages: Vector) -> None:
    """Generalised advantage estimation (Schulman and others, arXiv 1506.02438), written into `advantages`.

    A_t = sum_k (gamma lambda)^k delta_(t+k), where delta_t = r_t + gamma V_(t+1) - V_t.

    `rewards` has shape (T,), and the first T of `values` and `advantages` go with it. `bootstrap` is V_T.
    """
    advantage, next_value = 0.0, bootstrap
    for t in range(len(rewards) - 1, -1, -1):
        advantage = rewards[t] + gamma * next_value - values[t] + gamma * lambda_ * advantage
        advantages[t], next_value = advantage, values[t]


def make_batch(segments: Sequence[Segment], model: Model, penalty: Penalty, ppo: PpoSettings) -> Batch:
    traces = [segment.trace for segment in segments]
    # Each step's observation, then each segment's last.
    observations = np.concatenate([t.observations[:-1] for t in traces] + [t.observations[-1:] for t in traces])
    inputs, steps = mlp.sparse_inputs(model, observations), len(observations) - len(traces)
    values, risks = (mlp.predict(mlp.pack(model, name), inputs)[:, 0].astype(np.float64) for name in NETWORKS[1:])
    reward_advantages, cost_advantages, live = np.zeros(steps), np.zeros(steps), np.zeros(steps, np.bool_)
    start = 0
    for last, (trace, already_unsafe, _) in enumerate(segments, steps):
        bootstrap = values[last] if trace.truncated else 0.0
        gae(penalty.rewards(trace), values[start:], bootstrap, ppo.gamma, ppo.gae_lambda, reward_advantages[start:])
        if not already_unsafe:
            # The first unsafe event ends the cost stream, and so does the horizon. Only a rollout's cut does not.
            costs = trace.unsafe.astype(np.float64)
            costs = costs[: costs.argmax() + 1] if costs.any() else costs
            bootstrap = 0.0 if trace.outcome or costs[-1] else risks[last]
            gae(costs, risks[start:], bootstrap, ppo.gamma_cost, ppo.gae_lambda, cost_advantages[start:])
            live[start : start + len(costs)] = True
        start += len(trace.rewards)
    return Batch(
        observations=observations[:steps],
        inputs=inputs._replace(starts=inputs.starts[: steps + 1]),
        actions=np.concatenate([trace.actions for trace in traces]),
        reward_advantages=reward_advantages,
        reward_targets=reward_advantages + values[:steps],
        cost_advantages=cost_advantages,
        cost_targets=cost_advantages + risks[:steps],
        cost_live=live,
    )


def explained_variance(batch: Batch) -> float:
    """Of the reward critic: 1 - Var(target - value) / Var(target)."""
    return float(1 - batch.reward_advantages.var() / (batch.reward_targets.var() + 1e-12))


def standardised(advantages: Vector) -> Vector:
    return np.asarray((advantages - advantages.mean()) / (advantages.std() + 1e-8))
