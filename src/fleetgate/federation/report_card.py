"""A model's outcomes on a suite, with intervals."""

import math
from collections.abc import Collection
from dataclasses import replace
from statistics import fmean, stdev
from typing import Any

import scipy  # which loads a subpackage at its first use; most processes need none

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


def _by_episode(results: list[EpisodeResult], learners: int) -> list[list[EpisodeResult]]:
    """From one learner's results after another's."""
    episodes = len(results) // learners
    return [results[episode::episodes] for episode in range(episodes)]


def alike(results: list[EpisodeResult], learners: int = 1) -> set[str]:
    """The scenarios with several episodes, which all had the same result for each learner."""
    seen: dict[str, list[str]] = {}
    for episode in _by_episode(results, learners):
        seen.setdefault(episode[0].scenario, []).append(repr([replace(result, seed=0) for result in episode]))
    return {name for name, own in seen.items() if len(own) > 1 and len(set(own)) == 1}


def _independent(results: list[EpisodeResult], learners: int, copies: Collection[str]) -> float:
    """Kish's effective number of episodes, where each scenario in `copies` has one, with the weight of all."""
    sizes = {name: len(own) // learners for name, own in by_scenario(results).items()}
    return sum(sizes.values()) ** 2 / sum(size**2 if name in copies else size for name, size in sizes.items())


def report_card(
    results: list[EpisodeResult], suite: Suite, learners: int = 1, copies: Collection[str] = ()
) -> dict[str, Any]:
    """Every scenario has the same number of episodes, so a pooled rate is the mean of theirs.

    Where several learners drove the same episodes, the intervals count each episode once.
    So they do with the scenarios in `copies`, whose episodes are all the same.
    """
    episodes, grouped = _independent(results, learners, copies), by_scenario(results)
    repeats = len(results) / episodes  # without copies, the number of learners
    intervals = {
        name: [
            float(wilson_bound(round(rate * len(results)) / repeats, episodes, _ONE_SIDE_OF_95, side))
            for side in (-1, 1)
        ]
        for name, rate in count(results).rates().items()
    }
    difficulty = {scenario.name: scenario.difficulty for scenario in suite.scenarios}
    scenarios = [{"scenario": name, "d": d} | _outcomes(grouped[name]) for name, d in difficulty.items()]
    return _outcomes(results) | {"intervals_95": intervals, "scenarios": scenarios}


def paired_differences(
    results: list[EpisodeResult],
    others: list[EpisodeResult],
    learners: tuple[int, int] = (1, 1),
    copies: Collection[str] = (),
) -> dict[str, Any]:
    """Each rate less the others', over the same episodes in the same order, with Student t intervals."""
    ours, theirs = _by_episode(results, learners[0]), _by_episode(others, learners[1])
    pairs = [(count(a).rates(), count(b).rates()) for a, b in zip(ours, theirs, strict=True)]
    means, intervals, n = {}, {}, _independent(results, learners[0], copies)
    for name in pairs[0][0]:
        differences = [a[name] - b[name] for a, b in pairs]
        means[name] = fmean(differences)
        t = float(scipy.special.stdtrit(n - 1, _ONE_SIDE_OF_95))
        # The squared error of a mean of n is their plain variance over n - 1. Without copies, this divisor is n.
        half = t * stdev(differences) / math.sqrt((n - 1) * len(pairs) / (len(pairs) - 1)) if n > 1 else math.inf
        intervals[name] = [max(means[name] - half, -1.0), min(means[name] + half, 1.0)]
    return means | {"intervals_95": intervals}
