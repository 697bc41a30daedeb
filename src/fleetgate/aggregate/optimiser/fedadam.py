"""FedAdam: Adam on the server, with the round's update as its gradient (Reddi and others, arXiv 2003.00295)."""

import math
from dataclasses import dataclass

import numpy as np

from fleetgate.aggregate.settings import FedAdamSettings
from fleetgate.core.tensors import State, Tensors


@dataclass(frozen=True)
class FedAdam:
    """theta + rate c m / (sqrt(v) + tau), for running means m of the update and v of its square.

    In round t, counted from 1, c = sqrt(1 - beta_2^(t + 1)) / (1 - beta_1^(t + 1)). That is Flower's correction.
    """

    fedadam: FedAdamSettings = FedAdamSettings()

    def __call__(self, start: Tensors, merged: Tensors, state: State) -> Tensors:
        own, first, second = self.fedadam, state.setdefault("first", {}), state.setdefault("second", {})
        t = state["rounds"] = state.get("rounds", 0) + 1
        rate = own.rate * math.sqrt(1 - own.beta_2 ** (t + 1)) / (1 - own.beta_1 ** (t + 1))
        for name in sorted(start):
            update = merged[name] - start[name]
            first[name] = own.beta_1 * first.get(name, 0) + (1 - own.beta_1) * update
            second[name] = own.beta_2 * second.get(name, 0) + (1 - own.beta_2) * np.square(update)
        return {name: start[name] + rate * first[name] / (np.sqrt(second[name]) + own.tau) for name in start}
