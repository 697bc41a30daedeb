"""The server's half of SCAFFOLD (Karimireddy and others, arXiv 1910.06378, option II).

The server keeps every client's control variate, which it can work out from the uploads. So the corrections sum to
zero even when an update is clipped, a client is absent or a round is rolled back.
"""

from dataclasses import dataclass

import numpy as np

from fleetgate.aggregate.merge import Cohort, Distill, Merge, Merged
from fleetgate.aggregate.merge.mean import weighted_average
from fleetgate.core.tensors import State, Tensors


@dataclass(frozen=True)
class ControlVariates(Merge):
    """Client i's variate v_i is its last update, less its correction. Its next correction is mean(v) - v_i."""

    name = "averaged"

    def __call__(self, cohort: Cohort, state: State, distill: Distill | None = None) -> Merged:
        zeros = {name: np.zeros_like(tensor) for name, tensor in sorted(cohort.start.items())}
        variates = state.setdefault("variates", [zeros] * cohort.everyone)
        corrections = self.corrections(state)
        for client, upload in zip(cohort.clients, cohort.uploads, strict=True):
            variates[client] = {name: upload[name] - cohort.start[name] - corrections[client][name] for name in zeros}
        return Merged([weighted_average(cohort.uploads, cohort.weights)])

    def corrections(self, state: State) -> list[Tensors]:
        if not (variates := state.get("variates")):
            return []
        mean = weighted_average(variates, np.full(len(variates), 1 / len(variates)))
        return [{name: mean[name] - own[name] for name in mean} for own in variates]
