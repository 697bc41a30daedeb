"""Whether PASS has enough episodes to let a harmless candidate through, and how many would do."""

import bisect
import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import scipy  # which loads a subpackage at its first use; most processes need none

from fleetgate.aggregate.settings import AcceptanceSettings

WEAK_BELOW = 0.8
TARGET = 0.95
_N_EVAL_CHOICES = range(6, 600_001, 6)


class Power(NamedTuple):
    chance: float | None  # that a candidate exactly as good as the previous model meets the condition
    n_eval_needed: int | None  # for a chance of TARGET; None if no allowed n_eval gets there


def pass_chance(sd: float, margin: float, episodes: int, confidence: float) -> float:
    """P(t bound within the margin), for normal differences with mean 0: a noncentral t tail."""
    # Far in the tail the answer is 1, and SciPy may give NaN.
    shift = min(abs(margin) * math.sqrt(episodes) / sd, 30.0)
    below = float(scipy.special.nctdtr(episodes - 1, shift, scipy.special.stdtrit(episodes - 1, confidence)))
    return 1.0 if math.isnan(below) else 1 - below


def power(standard_errors: Sequence[float], episodes: int, margin: float, settings: AcceptanceSettings) -> Power:
    """For one condition, which sees `episodes` of the n_eval, from several measurements of it pooled."""
    sd = math.sqrt(fmean(se**2 * episodes for se in standard_errors))
    if sd == 0:
        return Power(None, None)  # no spread was seen, which says nothing of what there is

    def chance(n_eval: int) -> float:
        return pass_chance(sd, margin, n_eval * episodes // settings.n_eval, settings.confidence)

    least = bisect.bisect_left(_N_EVAL_CHOICES, TARGET, key=chance)
    return Power(chance(settings.n_eval), _N_EVAL_CHOICES[least] if least < len(_N_EVAL_CHOICES) else None)


def is_weak(estimate: Power, episodes: int, margin: float) -> bool:
    """Where no episode differed, up to 3 / n of them still may: the rule of three."""
    return episodes * abs(margin) < 3 if estimate.chance is None else estimate.chance < WEAK_BELOW
