"""The federation's checks on uploads, as a server applies them to its neighbours' models.

An update is here a model less the one with which this server began the round. A server hears one or two neighbours a
round, which is no majority. So it remembers the latest update of each, and its own, and takes its medians over those.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fleetgate.aggregate.check import Update
from fleetgate.aggregate.check.clipping import Clipping, median_norms
from fleetgate.aggregate.check.drift import Drift
from fleetgate.aggregate.check.frozen import Frozen
from fleetgate.aggregate.settings import DefenceSettings
from fleetgate.aggregate.updates import lower_median
from fleetgate.core.arrays import Vector
from fleetgate.core.tensors import State, Tensors
from fleetgate.peer.config import PeerDefenceSettings

# With fewer, the median would be the server's own update, and honest servers that once lay apart would never meet.
_LEAST_VOICES = 4


@dataclass(frozen=True)
class _Clipping(Clipping):
    def usual(self, norms: Mapping[int, Vector], sizes: Mapping[str, int], state: State) -> Vector:
        # An update of 0, as of a server without data, would shut out every neighbour that has some.
        state |= {str(server): own.tolist() for server, own in norms.items() if own.any()}
        return median_norms(np.array(list(state.values()) or list(norms.values())), sizes)


@dataclass(frozen=True)
class _Drift(Drift):
    """A model is the sum of its updates. So a lasting pull away from the others shows as distance, with no mean."""

    def review(self, updates: dict[int, Update], starts: Mapping[int, Tensors], state: State) -> dict[int, Update]:
        if len(state) < _LEAST_VOICES:
            return updates
        usual = float(lower_median(np.sqrt(np.square(list(state.values())).sum(axis=1))))
        return {j: self.shrunk(each, starts[j], each.measures["update_norm"] / usual) for j, each in updates.items()}


def reviewed(
    models: Mapping[int, Tensors], start: Tensors, frozen: tuple[str, ...], settings: PeerDefenceSettings, heard: State
) -> dict[int, Update]:
    """`models` are by server, with this one's own. `heard` has the norms of each one's latest, and gains these."""
    defence = DefenceSettings(clip=settings.clip, drift=settings.drift)
    updates = {server: Update(model, {}, 0.0) for server, model in models.items()}
    for check in (Frozen(frozen), _Clipping(defence), _Drift(defence)):
        updates = check.review(updates, dict.fromkeys(updates, start), heard)
    return updates
