"""The privacy that a number of noisy sums spends.

A sum that one client can move by at most C, with Gaussian noise of z C, is mu-GDP for mu = 1 / z. n of them are exactly
one with mu = sqrt(n) / z (Dong, Roth and Su, arXiv 1905.02383). No credit is taken for clients that sit a round out.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import scipy  # which loads a subpackage at its first use; most processes need none

_MARGIN = 1 + 1e-9  # so that rounding never spends more than the target


def delta_at(epsilon: float, mu: float) -> float:
    """Phi(mu / 2 - epsilon / mu) - e^epsilon Phi(-mu / 2 - epsilon / mu)."""
    first, second = (float(scipy.special.log_ndtr(side * mu / 2 - epsilon / mu)) for side in (1, -1))
    return math.exp(first) * -math.expm1(min(epsilon + second - first, 0))


def _root(rising: Callable[[float], float]) -> float:
    high = 1.0
    while rising(high) < 0:
        high *= 2
    return float(scipy.optimize.brentq(rising, 1e-12, high, xtol=1e-18, rtol=1e-13))


@lru_cache(16)
def noise_multiplier(epsilon: float, delta: float, sums: int) -> float:
    """The least z at which that many sums stay within the budget."""
    return _MARGIN * math.sqrt(sums) / _root(lambda mu: delta_at(epsilon, mu) - delta)


def epsilon_spent(multiplier: float, delta: float, sums: int) -> float:
    mu = math.sqrt(sums) / multiplier
    if not sums or delta_at(1e-12, mu) <= delta:
        return 0.0
    return _root(lambda epsilon: delta - delta_at(epsilon, mu))
