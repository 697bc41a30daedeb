"""No driver keeps asking for more throttle than is usual for its difficulty.

A client that puts no price on safety sends updates of the usual size and drift. What marks it is their direction.
Only this one is checked, since the honest clients with the hardest scenarios pull just as hard towards the brake.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fleetgate.aggregate.check import Check, Update
from fleetgate.aggregate.check.drift import LEAST_CLIENTS, MEMORY
from fleetgate.aggregate.settings import DefenceSettings
from fleetgate.aggregate.updates import ratios
from fleetgate.core.arrays import Vector
from fleetgate.core.tensors import State, Tensors

_MAD_TO_SD = 1.4826  # of a normal distribution
_MOST_DEVIATION = 4  # in one round


def _throttle_bias(parameters: Tensors) -> float:
    return float(parameters[max(name for name in parameters if name.startswith("actor.") and "bias" in name)][-1])


def hazard(difficulties: Vector) -> Vector:
    """min(D / median D, 1). An honest client that meets its limit on unsafe episodes lowers its price on them too.

    Without such clients a driver learns to wait. The allowance rests on D alone: a trend that was fitted to the
    clients' pushes could be tilted by two of them. A D of 0 counts as 1, since any site gets that D by claiming a
    scenario of its own.
    """
    return np.where(difficulties > 0, np.minimum(ratios(difficulties, np.asarray(np.median(difficulties))), 1), 1)


@dataclass(frozen=True)
class Haste(Check):
    """Haste is a running z-score of the change in the throttle's bias, above the median one, times the hazard.

    Past the limit, an update is multiplied by (limit / haste)^4. It names nobody, since the honest can come close.
    """

    defence: DefenceSettings = DefenceSettings()

    def review(self, updates: dict[int, Update], starts: Mapping[int, Tensors], state: State) -> dict[int, Update]:
        if len(updates) < LEAST_CLIENTS:
            return updates
        pushes = np.array([_throttle_bias(each.parameters) - _throttle_bias(starts[c]) for c, each in updates.items()])
        # Those that drift has shrunk lie together near 0, and would make the honest seem far out.
        whole = np.array([each.trust == 1 for each in updates.values()])
        pushes -= np.median(pushes[whole])
        sizes = ratios(np.abs(pushes), _MAD_TO_SD * np.median(np.abs(pushes[whole])))
        deviations = np.sign(pushes) * np.minimum(sizes, _MOST_DEVIATION)

        sums, scores = state.setdefault("throttle_sums", {}), []
        for client, deviation in zip(updates, deviations.tolist(), strict=True):
            total, variance = sums.get(str(client), (0.0, 0.0))
            total, variance = sums[str(client)] = [MEMORY * total + deviation, MEMORY**2 * variance + 1]
            scores.append(total / math.sqrt(variance))

        difficulties = np.array([each.difficulty for each in updates.values()])
        reviewed, hastes = {}, (np.array(scores) - np.median(np.array(scores)[whole])) * hazard(difficulties)
        for (client, update), haste in zip(updates.items(), hastes.tolist(), strict=True):
            factor = (self.defence.haste / max(haste, self.defence.haste)) ** 4
            reviewed[client] = update.shrunk(starts[client], factor, haste=haste, haste_factor=factor)
        return reviewed
