"""A model's outcomes on a suite, with intervals."""

from statistics import fmean
from typing import Any

from fleetgate.aggregate.bounds import wilson_bound
from fleetgate.sim.episode import EpisodeResult, by_scenario, count
from fleetgate.sim.task import Suite

_ONE_SIDE_OF_95 = 0.975


def _outcomes(results: list[EpisodeResult]) -> dict[str, Any]:
    return count(results).rates() | {
        "episodes": len(results),
        "reward": fmean(result.reward for result in results),
        "steps": sum(result.steps for result in results),
    }


def report_card(results: list[EpisodeResult], suite: Suite) -> dict[str, Any]:
    """Every scenario has the same number of episodes, so a pooled rate is the mean of theirs."""
    episodes, grouped = len(results), by_scenario(results)
    intervals = {
        name: [float(wilson_bound(round(rate * episodes), episodes, _ONE_SIDE_OF_95, side)) for side in (-1, 1)]
        for name, rate in count(results).rates().items()
    }
    difficulty = {scenario.name: scenario.difficulty for scenario in suite.scenarios}
    scenarios = [{"scenario": name, "d": d} | _outcomes(grouped[name]) for name, d in difficulty.items()]
    return _outcomes(results) | {"intervals_95": intervals, "scenarios": scenarios}
