"""The scenario difficulty score (SDS). It comes from knobs alone, never from a policy's results."""

import math
from typing import NamedTuple

from fleetgate.scenarios.knobs import Knobs


class Phi(NamedTuple):
    d_dist: float
    d_traf: float
    d_geo: float
    d_sem: float


def components(knobs: Knobs) -> Phi:
    """D_dist is the mean of |b|, the OU RMS and p_eff |A|, each divided by its value at level 1.

    All three are linear in their knob, so each ratio is that knob's level.
    """
    return Phi(math.fsum((knobs.bias, knobs.ou, knobs.shock)) / 3, knobs.traffic, knobs.geometry, knobs.vru)


def difficulty(knobs: Knobs) -> float:
    """D = mean(phi). It is not clipped: out of distribution it may exceed 1."""
    return math.fsum(components(knobs)) / 4


def six_component_difficulty(knobs: Knobs, d_kin: float, d_perc: float) -> float:
    """D6, which is telemetry and enters no weight."""
    return math.fsum((*components(knobs), d_kin, d_perc)) / 6
