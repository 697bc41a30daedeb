"""P1's estimate of how often PASS passes, against the real test and against known chances."""

import itertools

import numpy as np
import pytest

from fleetgate.aggregate.acceptance import Rollouts
from fleetgate.aggregate.acceptance.pass_test import pass_test
from fleetgate.aggregate.settings import AcceptanceSettings
from fleetgate.study.pilots import pass_power
from fleetgate.study.pilots.pass_power import Chances, Pool
from fleetgate.study.plan.pilot_settings import P1Plan

HARD = np.array([False] * 4 + [True] * 2)
SETTINGS, PLAN = AcceptanceSettings(), P1Plan()


def pool_of(differ=0.0, reward_sd=0.0, models=4, each=1000, seed=0):
    """Exchangeable models. Any two differ in cost on this share of episodes, and in reward with this paired sd."""
    rng, shape = np.random.default_rng(seed), (models, 6, each)
    shared, own, open_to_chance = (
        rng.random(shape[1:]) < 0.3,
        rng.random(shape) < 0.5,
        rng.random(shape[1:]) < 2 * differ,
    )
    return Pool(rng.normal(0, reward_sd / 2**0.5, shape), np.where(open_to_chance, own, shared).astype(float), HARD)


def chances_of(pool, n_eval, eps_c=0.05, draws=None):
    draws = draws or max(9600 // n_eval, 20)
    (found,) = pass_power.pass_chances(pool, n_eval, 1.0, SETTINGS, P1Plan(eps_c=[eps_c], draws=draws), 0)
    return found


def real_test(pool, candidate, previous, eps_c, r_scale=1.0):
    hard = np.repeat(pool.hard, pool.unsafe.shape[-1])
    rollouts = (Rollouts(pool.rewards[m].ravel(), pool.unsafe[m].ravel(), hard) for m in (candidate, previous))
    return pass_test(*rollouts, r_scale, AcceptanceSettings(eps_c=eps_c))


def test_each_condition_is_decided_as_the_real_test_decides_it():
    seen = set()
    for seed in range(100):
        pool = pool_of(0.05, 0.8, models=2, each=16, seed=seed)
        gains, costs = (values[0] - values[1] for values in pool[:2])
        met = pass_power.conditions_met(gains, costs, HARD, 2.0, SETTINGS, PLAN.eps_c)
        for eps_c, ours in zip(PLAN.eps_c, met.T.tolist(), strict=True):
            assert ours == [condition.passed for condition in real_test(pool, 0, 1, eps_c, 2.0).conditions.values()]
            seen.add(tuple(ours))
    assert len(seen) == 8


def test_on_the_whole_pool_the_chance_is_the_share_of_ordered_pairs_that_really_pass():
    pool = pool_of(0.05, 0.3, models=7, each=16)
    verdicts = {pair: real_test(pool, *pair, 0.05) for pair in itertools.permutations(range(7), 2)}
    found = chances_of(pool, 96, draws=3)
    assert 0 < found.harmless == pytest.approx(np.mean([verdict.passed for verdict in verdicts.values()]))
    assert found.parts == pytest.approx(
        np.mean([[c.passed for c in v.conditions.values()] for v in verdicts.values()], 0)
    )
    without = [np.mean([v.passed for pair, v in verdicts.items() if model not in pair]) for model in range(7)]
    assert found.harmless_se == pytest.approx(np.std(without) * 6**0.5)


@pytest.mark.parametrize(
    ("differ", "table"),
    [(0.05, [0.56, 0.72, 0.88, 1, 1]), (0.15, [0.18, 0.30, 0.50, 0.96, 1]), (0.25, [0.12, 0.21, 0.36, 0.83, 0.98])],
)
def test_the_cost_conditions_pass_as_often_as_the_method_tabulates(differ, table):
    pool = pool_of(differ)
    assert [chances_of(pool, n).harmless for n in (48, 96, 192, 768, 1536)] == pytest.approx(table, abs=0.05)


def test_the_reward_condition_passes_as_often_as_the_method_says():
    pool = pool_of(reward_sd=0.44)
    assert [chances_of(pool, n).harmless for n in (48, 192, 768)] == pytest.approx([0.31, 0.62, 0.97], abs=0.05)


def test_a_harmful_candidate_passes_only_where_its_harm_goes_unseen():
    # The models are the same, so at eps_c 0.02 a single new unsafe episode in 24 fails the test.
    found = chances_of(pool_of(each=20), 24, eps_c=0.02, draws=1000)
    assert (found.harmless, found.harmful) == (1, pytest.approx(0.95**24, abs=0.02))
    # Harm that equals the margin passes one 90% bound a tenth of the time, and two of them less often.
    assert 0.02 < chances_of(pool_of(0.15), 192, draws=100).harmful < 0.12


def test_the_shift_raises_the_mean_by_its_size_and_heals_no_episode():
    rng = np.random.default_rng(0)
    unsafe = (rng.random(100_000) < 0.6).astype(float)
    raised = pass_power.shifted(unsafe, 1 - unsafe.mean(), 0.05, rng)
    assert set(raised - unsafe) == {0, 1}
    assert (raised - unsafe).mean() == pytest.approx(0.05, abs=0.002)


def test_two_models_give_no_standard_error():
    assert chances_of(pool_of(0.1, models=2, each=8), 24).harmless_se is None


def tried(*rows):
    return [Chances(n_eval, eps_c, harmless, None, harmful, None, ()) for n_eval, eps_c, harmless, harmful in rows]


def test_the_least_n_eval_is_taken_and_then_the_least_eps_c():
    ladder = tried(
        (96, 0.02, 1.0, 0.0),
        (48, 0.05, 0.99, 0.1),
        (48, 0.035, 0.95, 0.2),
        (48, 0.02, 0.949, 0.0),
        (24, 0.05, 1.0, 0.201),
    )
    assert [pass_power.pick(ladder[:end], PLAN) for end in (1, 2, 5)] == ladder[:3]
    assert pass_power.pick(ladder[3:], PLAN) is None


def test_a_weak_ladder_keeps_its_largest_n_eval_and_a_margin_that_stops_harm():
    ladder = tried((96, 0.05, 0.94, 0.0), (192, 0.02, 0.3, 0.0), (192, 0.035, 0.6, 0.2), (192, 0.05, 0.9, 0.3))
    assert pass_power.best_of_the_weak(ladder, PLAN) == ladder[2]
    assert pass_power.best_of_the_weak(tried((6, 0.02, 0.8, 0.5), (6, 0.05, 0.9, 0.6)), PLAN).eps_c == 0.02
