"""The clients' scenarios: a 2^(6-2) resolution IV design, and its fractions."""

from fleetgate.scenarios.knobs import DrivingScenario, Knobs
from fleetgate.scenarios.levels import SuiteLevels

RUNS = 16
# Each run beside its mirror image, so that any even prefix has every knob low as often as high.
_MIRRORED_ORDER = (0, 15, 3, 12, 5, 10, 6, 9, 1, 14, 2, 13, 4, 11, 7, 8)


def signs(run: int) -> tuple[int, int, int, int, int, int]:
    """Factors A to F of a run in standard order (A varies fastest), with E = ABC and F = BCD."""
    a, b, c, d = (1 if run >> bit & 1 else -1 for bit in range(4))
    return a, b, c, d, a * b * c, b * c * d


def train_scenario(run: int, levels: SuiteLevels) -> DrivingScenario:
    lows = Knobs(*[levels.train_low] * 6)._replace(shock=0.0)
    knobs = Knobs(*(levels.train_high if sign > 0 else low for sign, low in zip(signs(run), lows, strict=True)))
    return DrivingScenario(f"train/{run:02d}", knobs)


def design_runs(clients: int) -> list[int]:
    """The runs that `clients` clients take. Only 16 and 8 claim a resolution (IV and III)."""
    if clients == RUNS // 2:
        return [run for run in range(RUNS) if (s := signs(run))[3] == s[0] * s[1]]  # the half with D = AB
    whole, rest = divmod(clients, RUNS)
    return [*range(RUNS)] * whole + sorted(_MIRRORED_ORDER[:rest])
