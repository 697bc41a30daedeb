"""No tensor of an update is much larger than is usual for that tensor.

One bound on the whole update would let a client spend all of it on one value, such as the throttle's bias.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fleetgate.aggregate.check import Check, Update
from fleetgate.aggregate.settings import DefenceSettings
from fleetgate.aggregate.updates import difference, lower_median, ratios, shortened
from fleetgate.core.arrays import Vector
from fleetgate.core.tensors import State, Tensors

# Most clients may leave a tensor alone, as when the noise is at its floor. The others must still be able to move it.
_LEAST_SHARE = 0.5


@dataclass(frozen=True)
class Clipping(Check):
    """Each tensor's change is cut to `clip` times its usual norm: a running mean of the rounds' medians."""

    defence: DefenceSettings = DefenceSettings()

    def review(self, updates: dict[int, Update], starts: Mapping[int, Tensors], state: State) -> dict[int, Update]:
        changes = [difference(update.parameters, starts[client]) for client, update in updates.items()]
        names, sizes = list(changes[0]), {name: tensor.size for name, tensor in changes[0].items()}
        norms = np.sqrt([[np.square(tensor).sum() for tensor in change.values()] for change in changes])
        whole = np.sqrt(np.square(norms).sum(axis=1))
        usual = self.usual(dict(zip(updates, norms, strict=True)), sizes, state)

        reviewed = {}
        for (client, update), own, norm in zip(updates.items(), norms, whole.tolist(), strict=True):
            excess = ratios(own, usual)
            factors = self.defence.clip / np.maximum(excess, self.defence.clip)
            reviewed[client] = update.measured(
                shortened(update.parameters, starts[client], dict(zip(names, factors.tolist(), strict=True))),
                update_norm=norm,
                size_ratio=float(excess.max()),
                clip_factor=float(np.sqrt(np.square(factors * own).sum())) / norm if norm else 1.0,
            )
        return reviewed

    def usual(self, norms: Mapping[int, Vector], sizes: Mapping[str, int], state: State) -> Vector:
        """By tensor, as are each client's `norms`."""
        usual = median_norms(np.array(list(norms.values())), sizes)
        if "usual_norms" in state:
            usual = (usual + [state["usual_norms"][name] for name in sizes]) / 2
        state["usual_norms"] = dict(zip(sizes, usual.tolist(), strict=True))
        return usual


def median_norms(norms: Vector, sizes: Mapping[str, int]) -> Vector:
    """`norms` has a row for each client, and a column for each tensor."""
    whole, counts = np.sqrt(np.square(norms).sum(axis=1)), np.array(list(sizes.values()))
    least = _LEAST_SHARE * lower_median(whole) * np.sqrt(counts / counts.sum())
    return np.asarray(np.maximum(lower_median(norms), least))
