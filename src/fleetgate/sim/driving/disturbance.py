"""What is added to the commanded action on each step: a bias, correlated noise and shocks."""

import math

import numpy as np
from numpy.typing import NDArray

from fleetgate.scenarios import draws
from fleetgate.scenarios.draws import Component
from fleetgate.scenarios.knobs import DrivingScenario, KnobEnds

Series = NDArray[np.float64]  # (steps, 2): steering and throttle
_MIXED_SIGNS = ((1, 1), (-1, 1), (1, -1), (-1, -1))
_MIXED_RHOS = (0.75, 0.5, 0.25)


def structure(scenario: DrivingScenario, ends: KnobEnds, seed: int) -> tuple[tuple[int, int], float]:
    """Bias signs and rho. When mixed, a stream covers each of the four in every 4 seeds, and each pair in 16."""
    if not scenario.shift.mixed_structure:
        return scenario.shift.bias_signs, ends.ou_rho
    return _MIXED_SIGNS[seed % 4], (ends.ou_rho, *_MIXED_RHOS)[(seed + seed // 4) % 4]


def unit_ou(seed: int, steps: int, rho: float) -> Series:
    """x' = rho x + sqrt(1 - rho^2) e, started stationary, on each channel independently."""
    series = draws.normal(seed, Component.OU, 2 * steps).reshape(steps, 2)
    series[1:] *= math.sqrt(1 - rho**2)
    for step in range(1, steps):
        series[step] += rho * series[step - 1]
    return series


def unit_shocks(seed: int, steps: int, length: int, chance: float) -> Series:
    """A shock may start on any step that none covers. It hits both channels, each with its own sign."""
    draw = draws.uniform(seed, Component.SHOCK, 3 * steps).reshape(steps, 3)
    onsets, signs = draw[:, 0] < chance, np.where(draw[:, 1:] < 0.5, -1.0, 1.0)
    series = np.zeros((steps, 2))
    free_from = 0
    for step in np.flatnonzero(onsets).tolist():
        if step >= free_from:
            free_from = step + length
            series[step:free_from] = signs[step]
    return series


def disturbance(scenario: DrivingScenario, ends: KnobEnds, seed: int, steps: int) -> Series:
    """b + x_t + s_t for a whole episode."""
    knobs = scenario.knobs
    signs, rho = structure(scenario, ends, seed)
    bias = knobs.bias * np.array([ends.bias_steer, ends.bias_throttle]) * signs
    noise = knobs.ou * np.array([ends.ou_steer, ends.ou_throttle]) * unit_ou(seed, steps, rho)
    shocks = unit_shocks(seed, steps, ends.shock_steps, ends.shock_chance)
    total: Series = bias + noise + knobs.shock * np.array([ends.shock_steer, ends.shock_throttle]) * shocks
    return total
