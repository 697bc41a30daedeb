"""Random numbers as pure functions of (seed, component, entity, index).

No generator has state, so what a policy does cannot shift what it meets later. The bits are SplitMix64's,
which is the same in every NumPy release and short enough to run inside a compiled loop.
"""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MASK = 2**64 - 1
GOLDEN = 0x9E3779B97F4A7C15
MULTIPLIERS = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)


class Component(IntEnum):
    MAP = 0
    EGO = 1
    TRAFFIC_SLOTS = 2
    TRAFFIC = 3
    PEOPLE_COUNT = 4
    PEOPLE = 5
    OU = 6
    SHOCK = 7
    OBSERVATION_NOISE = 8
    POLICY = 9
    MINIBATCH = 10
    BLOCKS = 11
    PARAMETERS = 12
    TASK = 13
    DRIVER = 14
    MANOEUVRE = 15
    DYNAMICS = 16


def _mix(bits: Any) -> Any:
    """SplitMix64's finaliser, on an int or on an array of uint64."""
    bits = (bits ^ (bits >> 30)) * MULTIPLIERS[0] & _MASK
    bits = (bits ^ (bits >> 27)) * MULTIPLIERS[1] & _MASK
    return bits ^ (bits >> 31)


def splitmix64(state: int, count: int) -> NDArray[np.uint64]:
    bits: NDArray[np.uint64] = _mix(np.arange(1, count + 1, dtype=np.uint64) * GOLDEN + state)
    return bits


def uniform(seed: int, component: Component, count: int, entity: int = 0) -> NDArray[np.float64]:
    """`count` numbers in [0, 1). Asking for more leaves the first ones as they are."""
    state = _mix(_mix((seed + GOLDEN) & _MASK) ^ (component << 48 | entity))
    return (splitmix64(state, count) >> 11).astype(np.float64) * 2.0**-53


def normal(seed: int, component: Component, count: int, entity: int = 0) -> NDArray[np.float64]:
    """Standard normal numbers, by the Box-Muller transform."""
    radius, angle = uniform(seed, component, 2 * count, entity).reshape(count, 2).T
    values: NDArray[np.float64] = np.sqrt(-2 * np.log1p(-radius)) * np.cos(2 * np.pi * angle)
    return values


def permutation(seed: int, component: Component, count: int, entity: int = 0) -> NDArray[np.intp]:
    return np.argsort(uniform(seed, component, count, entity), kind="stable")
