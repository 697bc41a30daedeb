"""Equal weights, for a run whose clients send no scalars."""

from dataclasses import dataclass
from typing import ClassVar

from fleetgate.aggregate.weighting import Scores, Weights
from fleetgate.core.tensors import State


@dataclass(frozen=True)
class Equal:
    by_share: ClassVar[bool] = True

    def __call__(self, scores: Scores, state: State) -> Weights:
        return Weights(scores.columns["p"], {})
