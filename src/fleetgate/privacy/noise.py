"""The Gaussian mechanism's two steps."""

import secrets

import numpy as np
import scipy  # which loads a subpackage at its first use; most processes need none

from fleetgate.core.arrays import Vector


def clipped(update: Vector, norm: float) -> Vector:
    return update * (norm / max(float(np.sqrt(np.square(update).sum())), norm))


def gaussian(size: int, deviation: float) -> Vector:
    """NumPy's generators are not made to keep a secret, so the bits are the operating system's."""
    bits = np.frombuffer(secrets.token_bytes(8 * size), np.uint64) >> np.uint64(12)
    return np.asarray(deviation * scipy.special.ndtri((bits + 0.5) / 2**52))
