"""How an update enters a private sum. Clients and server each work this out from the config."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fleetgate.aggregate.updates import difference, flat, moved
from fleetgate.core.arrays import Vector
from fleetgate.core.tensors import Tensors
from fleetgate.federation.config import RunConfig
from fleetgate.federation.schedule import called_in
from fleetgate.policy.model import Model
from fleetgate.privacy import masks
from fleetgate.privacy.accounting import epsilon_spent, noise_multiplier
from fleetgate.privacy.messages import Terms
from fleetgate.privacy.noise import clipped, gaussian

_MOST_CHANGE = 8.0  # of one parameter in one round. Adam's steps add up to far less
_NOISE_ROOM = 10  # standard deviations
_LOG_STD = (-5.0, 2.0)  # far outside this, no client can train


def multiplier(config: RunConfig) -> float:
    """The noise on a sum, in units of the clip; 0 without a budget."""
    epsilon = config.privacy.epsilon
    return 0.0 if epsilon == "off" else noise_multiplier(epsilon, config.privacy.delta, config.rounds)


def account(config: RunConfig, sums: int) -> dict[str, Any] | None:
    """What `show --json` has as `privacy`."""
    if not config.privacy.noisy:
        return None
    privacy, z = config.privacy, multiplier(config)
    spent = {"epsilon": epsilon_spent(z, privacy.delta, sums), "delta": privacy.delta, "noise_multiplier": z}
    return spent | {"target_epsilon": privacy.epsilon, "sums": sums, "clip": privacy.clip}


@dataclass(frozen=True)
class Hiding:
    """Updates from `start`, as flat vectors. Frozen tensors are no part of them, so no noise reaches those."""

    config: RunConfig
    start: Tensors

    @cached_property
    def _trained(self) -> Tensors:
        frozen = self.config.find_arm().learner.frozen
        return {name: tensor for name, tensor in self.start.items() if name not in frozen}

    @property
    def size(self) -> int:
        return sum(tensor.size for tensor in self._trained.values())

    @property
    def noise(self) -> float:
        """Its standard deviation on the sum."""
        return multiplier(self.config) * self.config.privacy.clip

    @property
    def bound(self) -> float:
        """Of each value of a weighted mean."""
        return self.config.privacy.clip + _NOISE_ROOM * self.noise if self.noise else _MOST_CHANGE

    def update(self, parameters: Tensors) -> Vector:
        update = flat(difference(parameters, self._trained))
        return clipped(update, self.config.privacy.clip) if self.noise else update.clip(-_MOST_CHANGE, _MOST_CHANGE)

    def weighted(self, parameters: Tensors, least: int, weight: float) -> masks.Ring:
        """With enough of the noise that any `least` clients make the whole of it."""
        noise = gaussian(self.size, self.noise / least**0.5) if self.noise else 0
        return masks.quantised(weight * (self.update(parameters) + noise), self.bound)

    def after(self, step: Vector) -> Tensors:
        """Noise, or a client that masking hides, would otherwise walk `log_std` out of range, and end the run."""
        after = moved(self._trained, step)
        return self.start | {name: each.clip(*_LOG_STD) if name == "log_std" else each for name, each in after.items()}


def masking_terms(config: RunConfig, run_id: str, round_: int, model: Model) -> Terms:
    facts = json.dumps([run_id, config.as_dict() | {"operation": None}, round_, model.sha256], sort_keys=True)
    size = Hiding(config, model.parameters).size
    return Terms(masks.digest(facts.encode()), called_in(config, round_), size, config.privacy.noisy)
