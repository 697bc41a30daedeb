"""Merges that leave each client a personal model, beside the global one.

A personal model is kept as its offset from the global model. So every client shares the server's momentum, and an
absent client still gets what the others have learned.
"""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from fleetgate.aggregate.merge import Cohort, Distill, Merge, Merged
from fleetgate.aggregate.merge.mean import weighted_average
from fleetgate.core.tensors import State, Tensors


class Personal(Merge):
    """The global model is the weighted mean. `state` holds `offsets`, and each client's place among them."""

    personal = True

    def __call__(self, cohort: Cohort, state: State, distill: Distill | None = None) -> Merged:
        mean = weighted_average(cohort.uploads, cohort.weights)
        state["offsets"], state["places"] = self.offsets(cohort, mean, state)
        return Merged([mean])

    @abstractmethod
    def offsets(self, cohort: Cohort, mean: Tensors, state: State) -> tuple[Sequence[Tensors], Sequence[int]]:
        """From the mean, of the tensors that differ."""


def offset_of(client: int, state: State) -> Tensors:
    return dict(state["offsets"][state["places"][client]]) if state else {}


def personalised(parameters: Tensors, client: int, state: State) -> Tensors:
    return parameters | {name: np.add(parameters[name], offset) for name, offset in offset_of(client, state).items()}
