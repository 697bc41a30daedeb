"""The candidate that a round falls back on, if the arm's own fails its test."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fleetgate.aggregate.merge import Cohort, Merge
from fleetgate.aggregate.merge.mean import Mean, weighted_average
from fleetgate.core.tensors import Tensors


class Fallback(Protocol):
    def __call__(self, by_share: Cohort, merged: Tensors) -> Tensors:
        """The cohort has the clients' shares as its weights, and `merged` is the result of the arm's own."""


@dataclass(frozen=True)
class ByShares:
    """The uploads again, without the weights that rest on the clients' word."""

    merge: Merge = Mean()

    def __call__(self, by_share: Cohort, merged: Tensors) -> Tensors:
        return self.merge(by_share, {}).parameters[0]


@dataclass(frozen=True)
class HalfStep:
    """Under masking, a second sum with other weights would let the server solve for one client's update."""

    def __call__(self, by_share: Cohort, merged: Tensors) -> Tensors:
        return weighted_average([by_share.start, merged], np.array([0.5, 0.5]))
