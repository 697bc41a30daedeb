"""From a rollout to advantages, and to the steps that an update visits.

Most steps of a drive are dull, and give almost no gradient. So an epoch draws each step with a chance that grows with
its advantages, and weighs it by one over that chance. The gradient's expectation is that of the whole batch.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleetgate.core.arrays import Array, Vector
from fleetgate.core.jit import kernel
from fleetgate.learn.advantages import gae
from fleetgate.learn.experience import Segment
from fleetgate.learn.settings import FleetSettings
from fleetgate.policy import mlp
from fleetgate.policy.actor import add_noise
from fleetgate.policy.model import Model
from fleetgate.scenarios import draws

Rows = NDArray[np.intp]
Values = Callable[[str, Array], Array]  # a critic's name and (n, inputs), to (n,)
PROXIMITY_STEP_COST = 0.01  # the start of a spell counts 1
_DULL_PRIORITY = 0.25  # of the mean. It is added to each, so that no weight is huge
_BOUND_WEIGHT = 0.1  # of the advantages' spread


class Batch(NamedTuple):
    """Each array has a row for each step."""

    inputs: Array
    actions: Array
    log_probabilities: Array  # under the policy that acted, less a constant
    advantages: Array  # A_r - penalty A_c, less their mean
    targets: dict[str, Array]  # by critic
    chances: Vector  # of being drawn in an epoch
    weights: Array
    bound_weight: float  # of the loss on mean actions beyond [-1, 1]
    explained_variance: float  # by the reward critic


def costs(segment: Segment, accident_cost: float) -> Vector:
    """Unlike C_ind, these go on after the first unsafe event, or nothing would teach a driver to get out of one."""
    near = segment.trace.proximity
    # Where a rollout cut the episode, a near miss that came before is taken to go on.
    starts = near & ~np.concatenate([[segment.already_unsafe], near[:-1]])
    return np.asarray(starts + PROXIMITY_STEP_COST * near + accident_cost * segment.trace.accidents)


def chances(sizes: Vector, share: float) -> Vector:
    """p = min(c (size + mean size / 4), 1), with c such that p averages about `share`."""
    if share == 1 or not sizes.mean() > 0:
        return np.ones(len(sizes))
    found: Vector = sizes + _DULL_PRIORITY * sizes.mean()
    for _ in range(4):
        found = np.minimum(found * (share / found.mean()), 1)
    return found


@kernel
def _standard_noise(seed: int, first_step: int, ones: Array, out: Array) -> None:
    for i in range(len(out)):
        add_noise(ones, seed, first_step + i, out[i])


def _inputs(segments: Sequence[Segment], model: Model) -> Array:
    """Of each step, and then of each segment's last observation."""
    rows = [
        mlp.unscaled_inputs(model, trace.observations) if trace.features is None else trace.features
        for trace in (segment.trace for segment in segments)
    ]
    inputs = np.concatenate([each[:-1] for each in rows] + [each[-1:] for each in rows])
    inputs -= model.offset
    inputs *= model.scale
    return inputs


def make_batch(
    segments: Sequence[Segment], model: Model, values: Values, penalty: float, settings: FleetSettings
) -> Batch:
    inputs, actions = _inputs(segments, model), np.concatenate([segment.trace.actions for segment in segments])
    steps, log_std = len(actions), model.parameters["log_std"]
    worth, risk = (values(name, inputs).astype(np.float64) for name in ("reward_critic", "cost_critic"))
    for_reward, for_cost, noise = np.zeros(steps), np.zeros(steps), np.zeros_like(actions)
    start, decay, ones = 0, settings.gae_lambda, np.ones_like(log_std)
    for last, segment in enumerate(segments, steps):
        trace = segment.trace
        goes_on, stop = trace.truncated, start + len(trace.rewards)
        gae(trace.rewards, worth[start:], goes_on * worth[last], settings.gamma, decay, for_reward[start:])
        paid = costs(segment, settings.accident_cost)
        gae(paid, risk[start:], goes_on * risk[last], settings.gamma_cost, decay, for_cost[start:])
        # The draws that sampled the actions give their probabilities, with no pass through the actor.
        _standard_noise(*segment.noise, ones, noise[start:stop])
        start = stop
    advantages, reward_targets = for_reward - penalty * for_cost, for_reward + worth[:steps]
    drawn = chances(np.abs(for_reward) + penalty * np.abs(for_cost), settings.keep)
    return Batch(
        inputs=inputs[:steps],
        actions=actions,
        log_probabilities=-0.5 * np.einsum("ij,ij->i", noise, noise) - log_std.sum(),
        # Not divided by their spread, or a batch without an accident would count for more than one with.
        advantages=(advantages - advantages.mean()).astype(np.float32),
        targets={
            "reward_critic": reward_targets.astype(np.float32),
            "cost_critic": (for_cost + risk[:steps]).astype(np.float32),
        },
        chances=drawn,
        weights=(drawn.mean() / drawn).astype(np.float32),
        bound_weight=_BOUND_WEIGHT * float(advantages.std()),
        explained_variance=float(1 - for_reward.var() / (reward_targets.var() + 1e-12)),
    )


def whole_returns(segments: Sequence[Segment], model: Model, gamma: float) -> tuple[Array, Vector]:
    """Each step's inputs, and its discounted reward from there on. The critic values only what was cut off."""
    inputs, ends = np.split(_inputs(segments, model), [-len(segments)])
    worth, returns = model.network.forward("reward_critic", model.parameters, ends)[:, 0], []
    for (trace, *_), rest in zip(segments, worth.tolist(), strict=True):
        returns.append(own := np.zeros(len(trace.rewards)))
        gae(trace.rewards, np.zeros_like(own), trace.truncated * rest, gamma, 1.0, own)
    return inputs, np.concatenate(returns)


def minibatches(batch: Batch, seed: int, iteration: int, settings: FleetSettings) -> Iterator[Rows]:
    """Every epoch's, in turn. Each has about `minibatch` rows."""
    for epoch in range(iteration * settings.epochs, (iteration + 1) * settings.epochs):
        # Given that a step is drawn, this is uniform on [0, 1), so it also shuffles them.
        places = draws.uniform(seed, draws.Component.MINIBATCH, len(batch.chances), epoch) / batch.chances
        rows = np.flatnonzero(places < 1) if (places < 1).any() else np.arange(len(places))
        yield from np.array_split(rows[np.argsort(places[rows])], max(round(len(rows) / settings.minibatch), 1))
