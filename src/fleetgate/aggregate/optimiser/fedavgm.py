"""FedAvgM: heavy-ball momentum on the server (Hsu and others, arXiv 1909.06335)."""

from dataclasses import dataclass

import numpy as np

from fleetgate.aggregate.settings import FedAvgMSettings
from fleetgate.core.tensors import State, Tensors


@dataclass(frozen=True)
class FedAvgM:
    """v <- mu v + (merged - theta), and the candidate is theta + rate v."""

    fedavgm: FedAvgMSettings = FedAvgMSettings()

    def __call__(self, start: Tensors, merged: Tensors, state: State) -> Tensors:
        mu, rate, earlier = np.float32(self.fedavgm.mu), np.float32(self.fedavgm.rate), state.get("velocity", {})
        state["velocity"] = {name: mu * earlier.get(name, 0) + (merged[name] - start[name]) for name in sorted(start)}
        return {name: start[name] + rate * state["velocity"][name] for name in start}
