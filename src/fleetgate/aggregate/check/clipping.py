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
        norms = {client: tensor_norms(update.parameters, starts[client]) for client, update in updates.items()}
        like = starts[next(iter(updates))]
        usual = usual_norms(np.array(list(norms.values())), like)
        if "usual_norms" in state:
            usual = (usual + [state["usual_norms"][name] for name in sorted(like)]) / 2
        state["usual_norms"] = dict(zip(sorted(like), usual.tolist(), strict=True))
        return {client: self.cut(update, starts[client], norms[client], usual) for client, update in updates.items()}

    def cut(self, update: Update, start: Tensors, norms: Vector, usual: Vector) -> Update:
        excess, norm = ratios(norms, usual), float(whole_norms(norms))
        factors = self.defence.clip / np.maximum(excess, self.defence.clip)
        return update.measured(
            shortened(update.parameters, start, dict(zip(sorted(start), factors.tolist(), strict=True))),
            update_norm=norm,
            size_ratio=float(excess.max()),
            clip_factor=float(whole_norms(factors * norms)) / norm if norm else 1.0,
        )


def tensor_norms(parameters: Tensors, start: Tensors) -> Vector:
    """Of each tensor's change, in the order of their names."""
    return np.asarray(np.sqrt([np.square(change).sum() for change in difference(parameters, start).values()]))


def whole_norms(norms: Vector) -> Vector:
    """From those of the tensors, along the last axis."""
    return np.asarray(np.sqrt(np.square(norms).sum(axis=-1)))


def usual_norms(norms: Vector, like: Tensors) -> Vector:
    """`norms` has a row for each client, and a column for each tensor of `like`."""
    sizes = np.array([like[name].size for name in sorted(like)])
    least = _LEAST_SHARE * lower_median(whole_norms(norms)) * np.sqrt(sizes / sizes.sum())
    return np.asarray(np.maximum(lower_median(norms), least))
