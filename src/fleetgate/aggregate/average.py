"""The weighted average of the clients' parameters."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fleetgate.aggregate.bounds import Vector


def weighted_average(
    models: Sequence[Mapping[str, NDArray[np.float32]]], weights: Vector
) -> dict[str, NDArray[np.float32]]:
    """sum_i w_i theta_i, added one by one in the order given, in float64, and rounded once."""
    totals = {name: np.zeros(array.shape) for name, array in models[0].items()}
    for model, weight in zip(models, weights, strict=True):
        for name, total in totals.items():
            total += weight * model[name].astype(np.float64)
    return {name: total.astype(np.float32) for name, total in totals.items()}
