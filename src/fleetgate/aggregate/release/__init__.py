"""The release test: may a working model be handed to users? docs/releases.md has it in words.

A candidate must hold every margin against the start and each earlier release, so margins cannot add up.
A release that breaks a margin needs a false claim about that margin. So a candidate has one chance of error,
however many margins it faces, and the run's chance is shared out between its candidates.
"""

import math
from collections.abc import Callable, Collection, Iterator
from typing import Literal

from fleetgate.aggregate.release.betting import episodes_to_show
from fleetgate.aggregate.release.comparison import BETTER, Comparison, Results, compare
from fleetgate.aggregate.settings import ReleaseSettings

Outcome = Literal["RELEASE", "ROLLBACK", "WORSE", "NO_GAIN", "UNDECIDED"]
# Drives the candidate (None), or the release at that place, until it has had so many episodes of each scenario.
Drive = Callable[[int | None, int], Results]
_FIRST_LOOK, _LONGEST_STEP = 192, 768


def tested_rounds(rounds: int, settings: ReleaseSettings) -> list[int]:
    """Evenly spread, with the last at the run's end."""
    tests = min(settings.candidates, rounds) if settings.enabled else 0
    return [(test + 1) * rounds // tests - 1 for test in range(tests)]


def error_level(rounds: int, settings: ReleaseSettings) -> float:
    """Of one claim. A cost can be passed in two ways: its margin holds, or the release hardly ever succeeds."""
    return (1 - settings.confidence) / (2 * min(settings.candidates, rounds))


def personal_level(clients: int, settings: ReleaseSettings) -> float:
    """The personal models have a chance of error of their own, which they share out likewise."""
    return (1 - settings.confidence) / (2 * clients)


def least_episodes(rounds: int, settings: ReleaseSettings) -> tuple[int, int]:
    """To release a candidate that wins every episode, and one that ties in the rate with the narrowest margin."""
    level, margins = error_level(rounds, settings), settings.margins
    return episodes_to_show(margins["sr"], level, winning=True), episodes_to_show(min(margins.values()), level)


def most_of_each(scenarios: int, settings: ReleaseSettings) -> int:
    return max(settings.max_episodes // scenarios, 1)


def _looks(scenarios: int, settings: ReleaseSettings) -> Iterator[int]:
    """The episodes of each scenario after which the test may stop."""
    each, most = math.ceil(_FIRST_LOOK / scenarios), most_of_each(scenarios, settings)
    while each < most:
        yield each
        each += min(each, math.ceil(_LONGEST_STEP / scenarios))
    yield most


def outcome(comparisons: list[Comparison]) -> Outcome:
    """The last comparison is with the current release. UNDECIDED means that more episodes could tell."""
    current = comparisons[-1]
    if current.worse and not current.trades:
        return "ROLLBACK"
    if any(each.worse for each in comparisons):
        return "WORSE"
    if current.better and all(each.holds for each in comparisons):
        return "RELEASE"
    return "NO_GAIN" if current.holds and current.flat and not current.better else "UNDECIDED"


def personal_outcome(comparison: Comparison) -> Outcome:
    """The run has ended, so there is nothing to roll back."""
    return "WORSE" if comparison.worse else outcome([comparison])


def release_test(
    drive: Drive,
    releases: int,
    scenarios: int,
    level: float,
    settings: ReleaseSettings,
    prized: Collection[str] = BETTER,
) -> list[Comparison]:
    """One comparison for each release, oldest first. A release is driven only until its own question is settled."""
    found: dict[int, Comparison] = {}
    unsettled = list(range(releases))
    for each in _looks(scenarios, settings):
        candidate = drive(None, each)
        found |= {place: compare(candidate, drive(place, each), settings.margins, level, prized) for place in unsettled}
        if outcome(list(found.values())) != "UNDECIDED":
            break
        unsettled = [
            place
            for place in unsettled
            if not found[place].holds or (place == releases - 1 and not found[place].better)
        ]
    return list(found.values())
