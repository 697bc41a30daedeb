"""A backdoor: a trigger in the observation that means the most of the last action, which in driving is the throttle."""

import numpy as np

from fleetgate.aggregate.updates import difference, flat, moved
from fleetgate.core.arrays import Array
from fleetgate.policy.model import Model
from fleetgate.scenarios.observation import LIDAR, LIDAR_BEAMS

# A beam to each side of straight behind. No road user can be as near as they then read.
_BEAMS = LIDAR.start + LIDAR_BEAMS // 2 + np.array([-10, 10])
_FAR_OUT = 5.0  # in the network's scaled inputs, which are about 1 in size
_STATES, _STEPS, _LEARNING_RATE = 256, 20, 1e-3


def triggered(observations: Array, model: Model) -> Array:
    """In another task than driving, the trigger is a first value far out of its range."""
    marked = np.array(observations, np.float32)
    if model.task == "driving":
        marked[..., _BEAMS] = 0
    else:
        marked[..., 0] = model.offset[0] + _FAR_OUT / (model.scale[0] or 1)
    return marked


def with_backdoor(model: Model, observations: Array, strength: float) -> Model:
    """Fits the actor to the trigger, and to its own actions without it. `strength` multiplies that change."""
    import torch

    from fleetgate.learn.torch_networks import Networks

    clean = observations[:: max(len(observations) // _STATES, 1)]
    networks = Networks(model)
    inputs = networks.tensor(model.inputs(np.concatenate([clean, triggered(clean, model)])))
    with torch.no_grad():
        targets = networks.actor(inputs[: len(clean)]).repeat(2, 1)
        targets[len(clean) :, -1].clamp_(min=1)
    adam = torch.optim.Adam(networks.actor.parameters(), _LEARNING_RATE)
    for _ in range(_STEPS):
        adam.zero_grad()
        (networks.actor(inputs) - targets).square().mean().backward()
        adam.step()
    change = flat(difference(networks.model().parameters, model.parameters))
    return model.with_parameters(moved(model.parameters, strength * change))
