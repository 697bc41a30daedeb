"""P1's rules for d_safe: the values to try, and when the multiplier's saturation is widespread."""

import math
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from fleetgate.aggregate.curves import nearest_rank_quantile
from fleetgate.learn.settings import LagrangianSettings
from fleetgate.study.pilots.rates import exact
from fleetgate.study.pilots.settings import P1Plan

ClientRow = Mapping[str, Any]


def unsafe_rates(rows: Iterable[ClientRow], plan: P1Plan) -> list[float]:
    """One for each client and round. A round in which no training episode finished has none."""
    if plan.unsafe_rates == "training":
        return [row["train_c_ind"] for row in rows if "train_c_ind" in row]
    return [(row["collisions"] + row.get("violations", 0)) / row["n_episodes"] for row in rows]


def candidates(rates: Sequence[float], plan: P1Plan) -> dict[float, float]:
    """d_safe by quantile, in the order in which they are tried."""
    return {quantile: nearest_rank_quantile(np.array(rates), quantile) for quantile in plan.quantiles}


def saturations(rows: Iterable[ClientRow], iterations: int) -> list[Fraction]:
    """For each client of one run, the share of its iterations that ended with the multiplier at its cap."""
    capped: dict[int, list[int]] = {}
    for row in rows:
        capped.setdefault(row["client_id"], []).append(round(row["lambda_saturation"] * iterations))
    return [Fraction(sum(rounds), iterations * len(rounds)) for rounds in capped.values()]


def saturated(shares: Iterable[Fraction], plan: P1Plan) -> int:
    return sum(share >= exact(plan.saturated_from) for share in shares)


def is_widespread(shares: Sequence[Fraction], plan: P1Plan) -> bool:
    return bool(shares) and saturated(shares, plan) >= exact(plan.widespread_from) * len(shares)


def greatest_saturation(settings: LagrangianSettings, iterations: int) -> Fraction:
    """That of a client whose every episode is unsafe: its multiplier climbs by eta (1 - d_safe) an iteration."""
    climb = exact(settings.lambda_max) - exact(settings.lambda_start)
    step = exact(settings.eta) * (1 - exact(settings.d_safe))
    if not climb or not step:
        return Fraction(not climb)
    return Fraction(max(iterations - math.ceil(climb / step) + 1, 0), iterations)
