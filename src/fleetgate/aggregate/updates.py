"""An update is an upload less the model that it started from. These are in float64, with the tensors by name."""

from collections.abc import Mapping

import numpy as np

from fleetgate.core.arrays import Vector
from fleetgate.core.tensors import Tensors

_LARGEST_RATIO = 1e100  # for a usual size of 0, so that a record can hold it. Float32 allows no other to reach it


def difference(parameters: Tensors, start: Tensors) -> Tensors:
    return {name: parameters[name].astype(np.float64) - start[name] for name in sorted(start)}


def flat(update: Tensors) -> Vector:
    return np.concatenate([tensor.ravel() for tensor in update.values()])


def moved(start: Tensors, step: Vector) -> Tensors:
    """The parameters that a flat update leads to."""
    names = sorted(start)
    parts = np.split(step, np.cumsum([start[name].size for name in names])[:-1])
    return {
        name: (start[name] + part.reshape(start[name].shape)).astype(start[name].dtype)
        for name, part in zip(names, parts, strict=True)
    }


def shortened(parameters: Tensors, start: Tensors, factors: Mapping[str, float]) -> Tensors:
    """With each tensor's change times its factor. A factor of 1 keeps every bit."""
    return parameters | {
        name: (start[name] + factor * (parameters[name].astype(np.float64) - start[name])).astype(start[name].dtype)
        for name, factor in factors.items()
        if factor < 1
    }


def lower_median(values: Vector) -> Vector:
    """Along the first axis. It is one of the values, so of two clients a huge one has no say in it."""
    return np.asarray(np.sort(values, axis=0)[(len(values) - 1) // 2])


def ratios(values: Vector, usual: Vector) -> Vector:
    """0 where both are."""
    return np.asarray(values / np.maximum(usual, np.maximum(values / _LARGEST_RATIO, np.finfo(float).tiny)))
