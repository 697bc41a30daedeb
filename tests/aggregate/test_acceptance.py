import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fleetgate.aggregate.acceptance import Rollouts
from fleetgate.aggregate.acceptance.health import HealthSettings, health
from fleetgate.aggregate.acceptance.pass_test import decide, paired_condition, pass_test
from fleetgate.aggregate.acceptance.power import pass_chance, power
from fleetgate.aggregate.settings import AcceptanceSettings

SETTINGS = AcceptanceSettings()
HARD = np.arange(48) >= 32
PREVIOUS = Rollouts(np.full(48, 20.0), np.zeros(48), HARD)


def verdict(reward_change=0.0, newly_unsafe=()):
    candidate = Rollouts(PREVIOUS.rewards + reward_change, np.isin(np.arange(48), newly_unsafe).astype(float), HARD)
    return pass_test(candidate, PREVIOUS, 20.0, SETTINGS)


def test_a_bound_by_hand():
    # Mean 0.5, sd sqrt(5/3), and the tabled t(0.9, 3) = 1.637744.
    condition = paired_condition(np.array([-1.0, 0, 1, 2]), 0.5, 0.9, worse=-1)
    assert condition[:5] == pytest.approx((4, 0.5, 0.645497, 0.5 - 1.637744 * 0.645497, -0.5), abs=1e-6)
    assert not condition.passed


@given(st.integers(0, 10_000))
def test_bounds_agree_with_scipys_paired_t_test(seed):
    random = np.random.default_rng(seed)
    new, old = (Rollouts(random.normal(20, 5, 48), random.integers(0, 2, 48) * 1.0, HARD) for _ in range(2))
    conditions = pass_test(new, old, 20.0, SETTINGS).conditions

    def interval(a, b, alternative):
        return stats.ttest_rel(a, b, alternative=alternative).confidence_interval(0.9)

    assert conditions["reward"].bound == pytest.approx(interval(new.rewards, old.rewards, "greater").low)
    assert conditions["cost"].bound == pytest.approx(interval(new.unsafe, old.unsafe, "less").high)
    assert conditions["hard_cost"].bound == pytest.approx(interval(new.unsafe[32:], old.unsafe[32:], "less").high)
    assert [condition.margin for condition in conditions.values()] == pytest.approx([-1, 0.05, 0.075])


@pytest.mark.parametrize(
    ("candidate", "failed"),
    [
        ({}, []),
        ({"reward_change": -1.0}, []),
        ({"reward_change": -1.01}, ["reward"]),
        ({"newly_unsafe": [0]}, []),
        ({"newly_unsafe": [0, 1]}, ["cost"]),
        ({"newly_unsafe": [40]}, ["hard_cost"]),
        ({"reward_change": -2, "newly_unsafe": [40, 41]}, ["reward", "cost", "hard_cost"]),
    ],
)
def test_each_condition_can_fail_alone(candidate, failed):
    assert (verdict(**candidate).failed, verdict(**candidate).passed) == (failed, not failed)


GOOD, BAD = verdict(), verdict(-5)


@pytest.mark.parametrize(
    ("aggregate", "average", "collapsed", "decision"),
    [
        (GOOD, BAD, False, ("ACCEPT", "agg")),
        (BAD, GOOD, False, ("FALLBACK", "avg")),
        (GOOD, GOOD, True, ("FALLBACK", "avg")),
        (GOOD, BAD, True, ("REVERT", "prev")),
        (BAD, BAD, False, ("REVERT", "prev")),
        (None, GOOD, False, ("ACCEPT", "avg")),
        (None, BAD, False, ("REVERT", "prev")),
    ],
)
def test_labels(aggregate, average, collapsed, decision):
    assert decide(aggregate, average, collapsed) == decision


@pytest.mark.parametrize(("differ", "episodes", "chance"), [(0.05, 48, 0.56), (0.15, 192, 0.50), (0.25, 768, 0.83)])
def test_an_equally_safe_candidate_passes_as_often_as_the_method_tabulates(differ, episodes, chance):
    random, hard, none = np.random.default_rng(0), np.arange(episodes) % 3 == 0, np.zeros(episodes)
    changes = random.choice([-1.0, 0, 1], (3000, episodes), p=[differ / 2, 1 - differ, differ / 2])
    passed = [pass_test(Rollouts(none, c, hard), Rollouts(none, none, hard), 1.0, SETTINGS).passed for c in changes]
    assert np.mean(passed) == pytest.approx(chance, abs=0.03)


@pytest.mark.parametrize(("episodes", "chance"), [(48, 0.31), (192, 0.62), (768, 0.97)])
def test_the_power_formula_matches_the_methods_figures_for_the_reward(episodes, chance):
    assert pass_chance(0.44, 0.05, episodes, 0.9) == pytest.approx(chance, abs=0.01)


def test_the_advised_n_eval_is_the_least_that_does():
    advice = power([0.1, 0.1], episodes=16, margin=0.075, settings=SETTINGS)
    at, below = (pass_chance(0.4, 0.075, n // 3, 0.9) for n in (advice.n_eval_needed, advice.n_eval_needed - 6))
    assert advice.chance < below < 0.95 <= at
    assert power([0.1], 48, 0.0, SETTINGS).n_eval_needed is None
    assert power([0.0], 48, 0.05, SETTINGS) == (None, None)


def test_health_counts_from_round_ten():
    marks = [["REVERT", "FT_ROLLBACK"]] * 10
    assert health(marks, HealthSettings()) is None
    at_the_limits = health(
        [*marks, *[["ACCEPT"]] * 6, *[["FALLBACK"]] * 3, ["REVERT", "FT_ROLLBACK"]], HealthSettings()
    )
    assert (at_the_limits.breached, at_the_limits.creditable) == ([], {"0.5": True, "0.6": True, "0.7": False})
    assert health(marks * 2, HealthSettings()).breached == ["ACCEPT", "REVERT", "FT_ROLLBACK"]
