"""The release test's maths: its error rate, its power, and each of its outcomes."""

import math
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multinomial

from fleetgate.aggregate import release
from fleetgate.aggregate.release.betting import episodes_to_show, shown_below
from fleetgate.aggregate.settings import ReleaseSettings

SETTINGS = ReleaseSettings(enabled=True)


def decided(candidate, releases, seed=0, settings=SETTINGS, reward=0.0, own_luck=0.2):
    """Each model is its SR, CR and C_ind. Returns the outcome, and the comparisons."""
    random = np.random.default_rng(seed)
    shared, own = random.random(settings.max_episodes), random.random((1 + len(releases), settings.max_episodes))
    luck = np.where(own < own_luck, own / max(own_luck, 1e-9), shared)

    def drive(place, each):
        (sr, cr, c_ind), drawn = candidate if place is None else releases[place], luck[-1 if place is None else place]
        events = {"sr": drawn >= 1 - sr, "cr": drawn < cr, "c_ind": drawn < c_ind, "reward": 0 * drawn}
        return {
            name: values[: 6 * each] + (reward if (name, place) == ("reward", None) else 0.0)
            for name, values in events.items()
        }

    comparisons = release.release_test(drive, len(releases), 6, release.error_level(10, settings), settings)
    return release.outcome(comparisons), comparisons


@pytest.mark.parametrize(("bound", "differing"), [(0.03, 0.03), (0.03, 0.3), (0.2, 0.5), (0.5, 0.5), (0.0, 0.2)])
def test_at_the_bound_the_chance_of_ever_being_shown_below_it_is_within_the_level(bound, differing):
    """Exactly, over every path of 120 episodes, with a look after each."""
    up, down, level = (differing + bound) / 2, (differing - bound) / 2, 0.2
    alive, shown = {(0, 0): 1.0}, 0.0
    for n in range(1, 121):
        later = {}
        for ((ups, downs), chance), (u, d, p) in product(
            alive.items(), [(1, 0, up), (0, 1, down), (0, 0, 1 - differing)]
        ):
            if chance * p > 1e-9:
                later[ups + u, downs + d] = later.get((ups + u, downs + d), 0) + chance * p
        alive = {counts: chance for counts, chance in later.items() if not shown_below(bound, *counts, n, level)}
        shown += sum(later.values()) - sum(alive.values())
    assert level / 20 < shown <= level


def test_scenarios_with_different_means_are_no_easier_to_pass():
    """One scenario's x is always 0, and the other's has twice the mean."""
    n, chances = 60, [0.2, 0.1, 0.7]
    cells = [(ups, downs, n - ups - downs) for ups in range(n + 1) for downs in range(n + 1 - ups)]
    shown = [cell for cell in cells if shown_below(0.05, cell[0], cell[1], 2 * n, 0.1)]
    assert 0 < multinomial(n, chances).pmf(shown).sum() <= 0.1


@given(st.integers(1, 2000), st.integers(1, 40))
def test_the_last_round_is_always_tested_and_no_round_twice(rounds, candidates):
    tested = release.tested_rounds(rounds, ReleaseSettings(enabled=True, candidates=candidates))
    assert (tested[-1], len(set(tested)), tested[0] >= 0) == (rounds - 1, min(rounds, candidates), True)
    assert release.tested_rounds(rounds, ReleaseSettings(candidates=candidates)) == []


def test_the_least_episodes_are_just_enough():
    level, (at_best, if_tied) = release.error_level(600, SETTINGS), release.least_episodes(600, SETTINGS)
    assert [shown_below(0.02, 0, 0, n, level) for n in (if_tied - 1, if_tied)] == [False, True]
    assert [shown_below(0.03, 0, n, n, level) for n in (at_best - 1, at_best)] == [False, True]
    assert if_tied == 423  # as the docs say
    assert episodes_to_show(0.02, level) >= math.log(level) / math.log(0.98)  # which no valid test can beat


@pytest.mark.parametrize(
    ("candidate", "releases", "outcome"),
    [
        ((0.9, 0.02, 0.1), [(0.8, 0.05, 0.3)], "RELEASE"),
        ((0.7, 0.1, 0.55), [(0.82, 0.06, 0.33)], "ROLLBACK"),
        ((0.8, 0.05, 0.5), [(0.8, 0.05, 0.3)], "ROLLBACK"),
        # It trades one rate for another, so it may be on its way to something better.
        ((0.95, 0.05, 0.5), [(0.7, 0.05, 0.3)], "WORSE"),
        # A small gain pays for no large loss.
        ((0.86, 0.13, 0.9), [(0.8, 0.02, 0.1)], "ROLLBACK"),
        ((0.5, 0.2, 0.22), [(0.95, 0.02, 0.3)], "ROLLBACK"),
        # Within the margin of the latest, and not of the start.
        ((0.95, 0.05, 0.4), [(0.8, 0.05, 0.3), (0.85, 0.05, 0.39)], "WORSE"),
        # A start that stands still binds in SR alone, but only while it is the one compared with.
        ((0.6, 0.2, 0.6), [(0.0, 0.0, 0.0)], "RELEASE"),
        ((0.9, 0.2, 0.6), [(0.0, 0.0, 0.0), (0.7, 0.05, 0.3)], "WORSE"),
        ((0.1, 0.0, 0.0), [(0.4, 0.0, 0.0)], "ROLLBACK"),
        # Neither leaving the road before any collision, nor standing still, is a trade.
        ((0.0, 0.0, 1.0), [(0.76, 0.19, 0.52)], "ROLLBACK"),
        ((0.0, 0.0, 0.0), [(0.76, 0.19, 0.52)], "ROLLBACK"),
        ((0.65, 0.05, 0.2), [(0.76, 0.19, 0.52)], "WORSE"),
    ],
)
def test_outcomes(candidate, releases, outcome):
    assert decided(candidate, releases)[0] == outcome


def test_an_equal_model_is_not_released_unless_it_earns_more():
    same = (0.9, 0.02, 0.1)
    assert [decided(same, [same], reward=reward, own_luck=0)[0] for reward in (0, 1)] == ["NO_GAIN", "RELEASE"]


def test_where_nothing_succeeds_only_more_reward_is_better():
    moving, still = (0, 0.05, 0.05), (0, 0, 0)
    assert decided(moving, [still], reward=1)[0] == "RELEASE"
    assert decided(still, [moving], reward=-1)[0] != "RELEASE"


def test_noise_in_sr_does_not_replace_an_idle_release_by_one_that_crashes():
    assert "RELEASE" not in {decided((0.3, 0.6, 0.7), [(0.3, 0, 0)], seed)[0] for seed in range(30)}


def test_a_cap_that_is_too_low_leaves_it_undecided():
    outcome, (comparison,) = decided((0.9, 0, 0.1), [(0.8, 0, 0.3)], settings=ReleaseSettings(max_episodes=300))
    assert (outcome, comparison.episodes, comparison.held) == ("UNDECIDED", 300, ["sr", "c_ind"])


def test_an_old_release_stops_driving_once_it_is_settled():
    _, (old, latest) = decided((0.95, 0.01, 0.08), [(0.6, 0.2, 0.6), (0.95, 0.01, 0.1)])
    assert old.episodes == 192 < latest.episodes


def test_a_gain_of_two_points_is_nearly_always_released():
    outcomes = [decided((0.95, 0.01, 0.08), [(0.95, 0.01, 0.1)], seed)[0] for seed in range(40)]
    assert outcomes.count("RELEASE") >= 38


def test_candidates_that_creep_never_get_past_the_margin():
    for run in range(10):
        releases = [(0.9, 0.02, 0.3)]
        for step in range(10):
            candidate = (0.9, 0.02, releases[-1][2] + 0.005)
            if decided(candidate, releases, [run, step], reward=1, own_luck=0.02)[0] == "RELEASE":
                releases.append(candidate)
        assert 0.31 < releases[-1][2] <= 0.33 + 1e-9
