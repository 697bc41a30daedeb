"""A ceiling on each client's weight, whatever the rule that gave it."""

import numpy as np

from fleetgate.aggregate.weighting import Weights
from fleetgate.core.arrays import Vector


def capped(weights: Weights, caps: Vector) -> Weights:
    """w_i = min(cap_i, s w_i), with s such that they sum to 1. So the excess goes to the others, in proportion.

    A client without weight gets none. If that leaves too few to take the excess, they share it by their caps.
    """
    before = weights.weights
    after, full = before, np.zeros(len(before), bool)
    while (over := ~full & (after > caps)).any():
        full |= over
        rest = before[~full].sum()
        after = np.where(full, caps, before * (1 - caps[full].sum()) / rest) if rest else full * caps / caps[full].sum()
    return weights._replace(weights=after, terms=weights.terms | {"uncapped_weight": before, "weight_cap": caps})
