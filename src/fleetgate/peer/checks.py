"""The federation's checks on uploads, as a server applies them to its neighbours' models.

An update is here a model less the one with which this server began the round, and its norm is that model's distance.
A server hears one or two neighbours a round, which is no majority. So it remembers the latest distances of each, and
its own, and takes its medians over those voices.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from fleetgate.aggregate.check import Update
from fleetgate.aggregate.check.clipping import Clipping, tensor_norms, usual_norms, whole_norms
from fleetgate.aggregate.check.drift import Drift
from fleetgate.aggregate.check.frozen import Frozen
from fleetgate.aggregate.settings import DefenceSettings
from fleetgate.aggregate.updates import lower_median, ratios
from fleetgate.core.tensors import State, Tensors
from fleetgate.peer.config import PeerDefenceSettings

# With fewer, the median would be the server's own update, and honest servers that once lay apart would never meet.
_LEAST_VOICES = 4


@dataclass(frozen=True)
class Checks:
    """Of one server, in one round."""

    settings: PeerDefenceSettings
    server: int
    start: Tensors
    frozen: tuple[str, ...]
    beats_start: Callable[[Tensors], bool]  # by the server's own measure of performance

    def review(self, models: Mapping[int, Tensors], heard: State) -> dict[int, Update]:
        """The neighbours' among `models`, which are by server. `heard` has each one's latest norms, and gains these."""
        start, defence = self.start, DefenceSettings(clip=self.settings.clip, drift=self.settings.drift)
        updates = {j: Update(model, {}, 0.0) for j, model in models.items()}
        updates = Frozen(self.frozen).review(updates, dict.fromkeys(updates, start), {})
        norms = {j: tensor_norms(update.parameters, start) for j, update in updates.items()}
        # An update of 0, as of a server without data, would shut out every neighbour that has some.
        heard |= {str(j): own.tolist() for j, own in norms.items() if own.any()}
        # Until this server has trained, its model's size stands in for it, or the first sender would judge itself.
        size = tensor_norms(start, {name: np.zeros_like(tensor) for name, tensor in start.items()})
        voices = np.array(list(({str(self.server): size} | heard).values()))
        usual, usual_distance = usual_norms(voices, start), lower_median(whole_norms(voices))

        reviewed = {}
        for j in sorted(updates.keys() - {self.server}):
            reviewed[j] = Clipping(defence).cut(updates[j], start, norms[j], usual)
            # A model is the sum of its updates, so a lasting pull away from the others shows as distance. So does
            # having most of the data, which is why a better model is spared.
            ratio = float(ratios(whole_norms(norms[j]), usual_distance))
            if len(voices) >= _LEAST_VOICES and ratio > defence.drift and not self.beats_start(updates[j].parameters):
                reviewed[j] = Drift(defence).shrunk(reviewed[j], start, ratio)
            reviewed[j] = reviewed[j].measured(reviewed[j].parameters, distance_ratio=ratio)
        return reviewed
