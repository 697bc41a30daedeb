"""The federation's checks on uploads, as a server applies them to its neighbours' models.

An update is here a model less the one with which this server began the round, and its norm is that model's distance.
A server hears one or two neighbours a round, which is no majority. So it remembers each one's updates, and its own,
and takes its medians over those voices.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from fleetgate.aggregate.check import Update
from fleetgate.aggregate.check.clipping import Clipping, tensor_norms, usual_norms, whole_norms
from fleetgate.aggregate.check.drift import MOST_DEVIATION, Drift, drifts, sketch
from fleetgate.aggregate.check.frozen import Frozen
from fleetgate.aggregate.settings import DefenceSettings
from fleetgate.aggregate.updates import difference, flat, lower_median, ratios
from fleetgate.core.arrays import Vector
from fleetgate.core.tensors import State, Tensors
from fleetgate.peer.config import PeerDefenceSettings

# With fewer, the median would be the server's own update, and honest servers that once lay apart would never meet.
_LEAST_VOICES = 4
_MEMORY = 0.8  # shorter than a federation's, since a sender is heard in few rounds, and a model is already a sum
_FAR = 2  # usual distances that count as a pull of 1, since one model is noisier than a mean
_POWER = 8  # steeper than a federation's: a sender can be half of a mix, so a little of a lie undoes a round


@dataclass(frozen=True)
class Checks:
    """Of one server, in one round."""

    settings: PeerDefenceSettings
    server: int
    start: Tensors
    frozen: tuple[str, ...]
    beats_start: Callable[[Tensors], bool]  # by the server's own measure of performance

    def review(self, models: Mapping[int, Tensors], heard: State) -> dict[int, Update]:
        """The neighbours' among `models`, which are by server. `heard` is what it remembers, and gains these."""
        start, defence = self.start, DefenceSettings(clip=self.settings.clip, drift=self.settings.drift)
        updates = {j: Update(model, {}, 0.0) for j, model in models.items()}
        updates = Frozen(self.frozen).review(updates, dict.fromkeys(updates, start), {})
        norms = {j: tensor_norms(update.parameters, start) for j, update in updates.items()}
        # An update of 0, as of a server without data, would shut out every neighbour that has some.
        voiced = [j for j in sorted(updates) if norms[j].any()]
        heard["norms"] = heard.get("norms", {}) | {str(j): norms[j].tolist() for j in voiced}
        # Until this server has trained, its model's size stands in for it, or the first sender would judge itself.
        size = tensor_norms(start, {name: np.zeros_like(tensor) for name, tensor in start.items()})
        voices = np.array(list(({str(self.server): size} | heard["norms"]).values()))
        usual, usual_distance = usual_norms(voices, start), lower_median(whole_norms(voices))

        sketches = {}
        for j in voiced:
            # In usual distances, and capped, so that one wild model is soon forgotten.
            unit = max(usual_distance, whole_norms(norms[j]) / MOST_DEVIATION)
            sketches[j] = sketch(flat(difference(updates[j].parameters, start))) / unit
        drift = _drifts(sketches, heard)

        reviewed = {}
        for j in sorted(updates.keys() - {self.server}):
            reviewed[j] = Clipping(defence).cut(updates[j], start, norms[j], usual)
            if j not in drift:
                continue
            # A running mean is slow, and capped. A model that lies far away shows at once.
            ratio = max(drift[j], float(ratios(whole_norms(norms[j]), _FAR * usual_distance)))
            # A server with much data, or rare data, pulls hard too. It is spared if going half-way to it helps.
            if ratio > defence.drift and not self.beats_start(updates[j].shrunk(start, 0.5).parameters):
                reviewed[j] = Drift(defence, _POWER).shrunk(reviewed[j], start, ratio)
            reviewed[j] = reviewed[j].measured(reviewed[j].parameters, drift_ratio=ratio)
        return reviewed


def _drifts(sketches: Mapping[int, Vector], heard: State) -> dict[int, float]:
    """Of each voice, or of none if they are too few.

    Distance alone would not do. A sender that stays put holds the others near it, and so is never far away.
    """
    means = heard["running_means"] = dict(heard.get("running_means", {}))
    for j, latest in sketches.items():
        means[str(j)] = (_MEMORY * means.get(str(j), 0) + (1 - _MEMORY) * latest).astype(np.float32)
    if len(means) < _LEAST_VOICES:
        return {}
    voices = sorted(map(int, means))  # in an order that storage cannot change
    return dict(zip(voices, drifts(np.array([means[str(j)] for j in voices], np.float64)).tolist(), strict=True))
