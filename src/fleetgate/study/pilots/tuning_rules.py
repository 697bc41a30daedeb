"""Tuning's grids, its gates and its tie-breaks."""

import itertools
from collections.abc import Mapping
from fractions import Fraction
from typing import Literal, NamedTuple

from fleetgate.study.pilots.rates import Rates, exact
from fleetgate.study.pilots.settings import TuningPlan

Point = tuple[float, ...]


class Grid(NamedTuple):
    title: str
    arm: str
    keys: tuple[str, ...]  # the config key of each of a point's values
    points: list[Point]
    least: Literal["V", "CR"] = "V"
    summed: int = 0  # how many of a point's first values add up to its strength, which breaks ties before each of them


def grids(plan: TuningPlan, fedprox: bool) -> list[Grid]:
    """In the order of play: each is played with the winners of those before it."""
    ppo, lagrangian = itertools.product(plan.lambda2, plan.lambda3), itertools.product(plan.eta, plan.lambda_max)
    sgda = [(*weights, *betas) for weights in plan.score_weights for betas in plan.betas]
    return [
        Grid("PPO", "E1p", ("penalty.lambda2", "penalty.lambda3"), list(ppo), summed=2),
        Grid("LPPO-Lag", "E2p", ("lagrangian.eta", "lagrangian.lambda_max"), list(lagrangian)),
        *[Grid("FedProx", "E3", ("fedprox.mu",), [(mu,) for mu in plan.mu_prox])] * fedprox,
        Grid("SGDA", "E6", ("sgda.lambda", "sgda.mu", "sgda.beta_min", "sgda.beta_max"), sgda, "CR", summed=2),
    ]


def gate_faults(rates: Rates, reference: Rates, plan: TuningPlan) -> list[str]:
    """Empty if SR >= the reference's - 0.03 and C_ind <= the reference's + 0.05."""
    faults = {
        "SR too low": rates.sr < reference.sr - exact(plan.sr_margin),
        "C_ind too high": rates.c_ind > reference.c_ind + exact(plan.c_ind_margin),
    }
    return [fault for fault, holds in faults.items() if holds]


def _standing(grid: Grid, point: Point, rates: Rates) -> tuple[Fraction, Fraction, tuple[Fraction, ...]]:
    values = [exact(value) for value in point]
    return rates.v if grid.least == "V" else rates.cr, -rates.sr, (sum(values[: grid.summed], Fraction()), *values)


def winner(grid: Grid, measured: Mapping[Point, Rates], reference: Rates, plan: TuningPlan) -> Point | None:
    """Of the points within the gates: the least V (or CR), then the highest SR, then the weakest."""
    qualifying = [point for point, rates in measured.items() if not gate_faults(rates, reference, plan)]
    return min(qualifying, key=lambda point: _standing(grid, point, measured[point]), default=None)


def level_with(
    grid: Grid, best: Point, measured: Mapping[Point, Rates], reference: Rates, plan: TuningPlan
) -> list[Point]:
    """The qualifying points that lost to `best` by their strength alone."""
    results = _standing(grid, best, measured[best])[:2]
    others = (point for point, rates in measured.items() if point != best and not gate_faults(rates, reference, plan))
    return [point for point in others if _standing(grid, point, measured[point])[:2] == results]


def decisions(grid: Grid, measured: Mapping[Point, Rates], reference: Rates, plan: TuningPlan) -> dict[Point, str]:
    """Why each point won or lost, in words."""
    words = {point: "; ".join(gate_faults(rates, reference, plan)) for point, rates in measured.items()}
    if (best := winner(grid, measured, reference, plan)) is None:
        return words
    losses = (f"higher {grid.least}", f"the same {grid.least}, lower SR", f"the same {grid.least} and SR, stronger")
    for point in (point for point in measured if not words[point]):
        steps = zip(losses, _standing(grid, point, measured[point]), _standing(grid, best, measured[best]), strict=True)
        words[point] = next((loss for loss, own, its in steps if own != its), "chosen")
    return words
