"""P0's rules: which proximity thresholds make the cost informative, and whether the disturbances matter."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from fleetgate.scenarios.knobs import KnobEnds
from fleetgate.sim.episode import EpisodeResult, count
from fleetgate.study.pilots.rates import Rates, exact
from fleetgate.study.pilots.settings import P0Plan


class Thresholds(NamedTuple):
    d_prox: float
    t_ttc: float


def rates_at(results: Sequence[EpisodeResult], thresholds: Thresholds) -> Rates:
    """Thresholds do not steer a frozen policy, so each episode's least gap and TTC settle its event at any of them."""

    def near(measures: Mapping[str, float]) -> bool:
        gap, ttc = (measures.get(name, math.inf) for name in ("min_gap", "min_ttc"))
        return gap < thresholds.d_prox or ttc < thresholds.t_ttc

    return Rates.of(count([replace(result, proximity=near(result.measures)) for result in results]))


def cost_faults(rates: Rates, plan: P0Plan) -> list[str]:
    """Why these rates would make a degenerate cost. Empty if they qualify."""
    faults = {
        f"C_ind under {plan.c_ind_low:g}": rates.c_ind < exact(plan.c_ind_low),
        f"C_ind over {plan.c_ind_high:g}": rates.c_ind > exact(plan.c_ind_high),
        f"CR under {plan.least_rate:g}": rates.cr < exact(plan.least_rate),
        f"V under {plan.least_rate:g}": rates.v < exact(plan.least_rate),
    }
    return [fault for fault, holds in faults.items() if holds]


def pick_thresholds(measured: Mapping[Thresholds, Rates], defaults: Thresholds, plan: P0Plan) -> Thresholds | None:
    """The qualifying point nearest the defaults, by the product of its ratios to them; on a tie the stricter."""

    def remoteness(point: Thresholds) -> tuple[object, ...]:
        ratios = [exact(value) / exact(default) for value, default in zip(point, defaults, strict=True)]
        return math.prod(max(ratio, 1 / ratio) for ratio in ratios), -point.d_prox, -point.t_ttc

    return min((p for p, rates in measured.items() if not cost_faults(rates, plan)), key=remoteness, default=None)


def moves_enough(calm: Rates, disturbed: Rates, plan: P0Plan) -> bool:
    return abs(disturbed.cr - calm.cr) >= exact(plan.least_move)


def raised_shock(ends: KnobEnds, plan: P0Plan) -> dict[str, float]:
    """The config keys of the one raise that is allowed."""
    factor = exact(plan.shock_factor)
    if plan.raise_shock == "length":
        return {"driving.knobs.shock_steps": math.ceil(ends.shock_steps * factor)}
    names = ["shock_steer", "shock_throttle"] * (plan.raise_shock == "amplitude")
    return {f"driving.knobs.{name}": float(exact(getattr(ends, name)) * factor) for name in names}
