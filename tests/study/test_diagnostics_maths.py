"""The diagnostics' maths, against closed forms, plain loops and the round's own code."""

import math

import numpy as np
import pytest
from scipy import stats

from fleetgate.aggregate.acceptance import Rollouts
from fleetgate.aggregate.bounds import CHANNELS
from fleetgate.aggregate.curves import fit_grid
from fleetgate.aggregate.residuals import residuals
from fleetgate.aggregate.settings import AcceptanceSettings, CurveSettings
from fleetgate.aggregate.weighting.sgda import softmax_weights
from fleetgate.stats.diagnostics import forecasts, mmd, relabelling, reweighting, summaries
from fleetgate.stats.diagnostics.summaries import plateau

NAN = math.nan


def clustered(random, episodes, shift=0.0, draws=8):
    """Standard normal in two dimensions, with nine tenths of the variance shared by an episode."""
    shared, own = random.normal(size=(episodes, 1, 2)), random.normal(size=(episodes, draws, 2))
    return mmd.Episodes(0.9**0.5 * shared + 0.1**0.5 * own + [shift, 0], np.ones(episodes))


def test_mmd_of_two_gaussians_has_its_closed_form():
    random, bandwidth, shift = np.random.default_rng(0), 1.5, 2.0
    wider = bandwidth**2 + 2
    exact = 2 * bandwidth**2 / wider * (1 - math.exp(-(shift**2) / (2 * wider)))
    pairs = ([clustered(random, 40), clustered(random, 40, shift)] for _ in range(60))
    assert np.mean([mmd.squared_mmds(pair, bandwidth)[0, 1] for pair in pairs]) == pytest.approx(exact, abs=0.03)


def test_correlated_observations_do_not_pass_for_a_difference():
    random = np.random.default_rng(1)
    groups = [clustered(random, 8) for _ in range(150)]
    taken_as_independent = [
        [mmd.Episodes(half.draws.reshape(-1, 1, 2), np.ones(32)) for half in group.halves()] for group in groups[:25]
    ]
    assert abs(np.mean([mmd.baseline(group, 1.5) for group in groups])) < 0.035
    assert np.mean([mmd.squared_mmds(halves, 1.5)[0, 1] for halves in taken_as_independent]) > 0.1


def test_mmd_weighs_an_episode_by_its_length():
    a = mmd.Episodes(np.array([0.0, 0.0, 100.0]).reshape(3, 1, 1), np.array([1.0, 2.0, 3.0]))
    b = mmd.Episodes(np.zeros((2, 1, 1)), np.ones(2))
    assert mmd.squared_mmds([a, b], 1.0)[1, 0] == pytest.approx(2 / (2 + 3 + 6) + 1 - 2 * 3 / 6)


def test_the_bandwidth_is_the_median_distance_and_never_zero():
    assert mmd.median_bandwidth([mmd.Episodes(np.array([0.0, 1.0, 5.0]).reshape(3, 1, 1), np.ones(3))]) == 4
    assert mmd.median_bandwidth([mmd.Episodes(np.ones((3, 2, 2)), np.ones(3))]) == 1


def test_gini_is_half_the_relative_mean_difference():
    values = np.random.default_rng(2).exponential(size=9)
    by_pairs = sum(abs(a - b) for a in values for b in values) / (2 * 9 * values.sum())
    assert summaries.gini(values) == pytest.approx(by_pairs)
    known = [[2, 2, 2, 2], [0, 0, 7, 0], [NAN, 3, NAN, 1], [0, 0, 0, 0]]
    np.testing.assert_allclose(summaries.gini(known), [0, 0.75, 0.25, NAN])


def test_spearman_agrees_with_scipy_under_ties_and_absences():
    random = np.random.default_rng(3)
    x, y = random.integers(5, size=(2, 20, 12)).astype(float)
    x[random.random(x.shape) < 0.2] = NAN
    expected = [stats.spearmanr(a, b, nan_policy="omit").statistic for a, b in zip(x, y, strict=True)]
    np.testing.assert_allclose(summaries.spearman(x, y), expected, atol=1e-12)
    assert np.isnan(summaries.spearman([0.1 + 0.2, 0.3, 0.3], [1, 2, 3]))


def test_means_pass_over_what_is_missing():
    found = summaries.mean_and_sd([[1, 5, NAN], [3, NAN, NAN]])
    np.testing.assert_allclose(found, [[2, 5, NAN], [2**0.5, NAN, NAN], [2, 1, 0]])
    np.testing.assert_array_equal(summaries.latest(np.array([[1, 5, NAN], [3, NAN, NAN]])), [3, 5, NAN])


def test_a_slope_is_scipys_over_the_points_that_are_there():
    x, y = np.random.default_rng(8).random((2, 9))
    assert summaries.slope(np.append(x, 5), np.append(y, NAN)) == pytest.approx(stats.linregress(x, y).slope)
    assert math.isnan(summaries.slope(np.full(9, 0.5), y))


def test_a_forecast_scores_as_worked_by_hand():
    found = forecasts.skill(np.array([0.0, 0, 1, 0, 1]), np.array([-0.3, 0.05, 0.02, 0.75, 1.4]))
    assert found.brier == pytest.approx((0.05**2 + 0.98**2 + 0.75**2) / 5)
    assert (found.base_rate, found.base_brier) == pytest.approx((0.4, 0.24))
    assert found.ece == pytest.approx((3 * (1 - 0.07) / 3 + 0.75 + 0) / 5)
    assert found.auc == pytest.approx(4 / 6)


def test_a_calibrated_forecast_has_no_error_and_one_class_has_no_auc():
    random = np.random.default_rng(4)
    risks = random.random(20_000).round(1)  # on the bins' edges
    found = forecasts.skill((random.random(20_000) < risks).astype(float), risks)
    assert found.ece < 0.015
    assert found.brier < found.base_brier - 0.07
    for only in (0.0, 1.0):
        assert math.isnan(forecasts.skill(np.full(3, only), np.array([0.1, 0.5, 0.9])).auc)


def test_a_plateau_is_the_first_flat_window():
    rounds = np.arange(0.0, 101, 10)
    assert plateau(rounds, np.minimum(rounds, 40) / 100, 0.05) == (60, pytest.approx(0))
    assert plateau(rounds, -rounds / 100, 0.05) == (None, pytest.approx(-0.2))
    assert plateau(np.arange(20.0), np.zeros(20), 0.05) is None
    assert plateau(np.arange(21.0), np.zeros(21), 0.05) == (20, 0)


def test_subsets_are_disjoint_and_split_equally():
    assert relabelling.sizes(768, 6) == [12, 24, 48, 96, 192, 384, 768]
    assert (relabelling.sizes(30, 6), relabelling.sizes(6, 6)) == ([12, 24, 30], [6])
    assert [list(subset) for subset in relabelling.subsets([*"bbbbbaaaaa"], 4)] == [[0, 1, 5, 6], [2, 3, 7, 8]]


def test_an_equal_candidate_is_accepted_as_often_as_theory_says():
    random, size, rounds = np.random.default_rng(5), 48, 150
    scenarios, safe, hard = np.repeat(list("abcdef"), 64), np.zeros(384), np.arange(384) >= 256
    labels = []
    for _ in range(rounds):
        rollouts = {"prev": Rollouts(safe, safe, hard), "avg": Rollouts(random.normal(0, 0.44, 384), safe, hard)}
        for subset in relabelling.subsets(scenarios, size):
            labels.append(relabelling.relabel(rollouts, subset, 1.0, False, AcceptanceSettings()))
    power = stats.nct.sf(stats.t.ppf(0.9, size - 1), size - 1, 0.05 / 0.44 * size**0.5)
    assert labels.count("ACCEPT") / len(labels) == pytest.approx(power, abs=0.04)
    alike = dict.fromkeys(("prev", "avg", "agg"), rollouts["prev"])
    assert relabelling.relabel(alike, subset, 1.0, True, AcceptanceSettings()) == "FALLBACK"


def test_rescoring_gives_the_weights_of_the_rule():
    gates, scores, others = np.random.default_rng(6).random((3, 5))
    real, expected = (softmax_weights(np.full(5, 0.2), gates, s, 3.0).weights for s in (scores, others))
    with_absent = (np.append(values, NAN) for values in (real, np.full(5, 3.0), others - scores))
    np.testing.assert_allclose(reweighting.rescored(*with_absent), [*expected, NAN])


def test_movement_as_worked_by_hand():
    weights = np.array([[0.5, 0.3, 0.2, NAN], [0.4, 0.4, 0.1, 0.1]])
    others = np.array([[0.2, 0.3, 0.5, NAN], [0.3, 0.5, 0.1, 0.1]])
    expected = [[0.3, 0.1], [0.3, 0.1], [-1, 4 / 18**0.5], [1, 0]]
    expected += [[stats.entropy([0.2, 0.3, 0.5], base=3), stats.entropy(others[1], base=4)]]
    np.testing.assert_allclose(reweighting.movement(weights, others), expected)


def test_refitted_residuals_are_those_of_a_run_with_that_difficulty():
    random = np.random.default_rng(7)
    grid, scored = ({channel: random.random(shape) for channel in CHANNELS} for shape in (17, (4, 6)))
    phi = random.random((17, 4)), random.random((6, 4))

    def play(parts):
        fit_d, client_d = (each @ parts / sum(parts) for each in phi)
        fit, smoothed = fit_grid(fit_d, grid, None, CurveSettings()), {}
        for round_ in range(4):
            own = {c: bounds[round_] for c, bounds in scored.items()}
            columns, smoothed = residuals(own, client_d, range(len(client_d)), fit, smoothed, 0.3)
        return columns

    difficulties = (reweighting.weighted_difficulty(each, (2, 1, 0, 1)) for each in phi)
    found = reweighting.refitted_residuals(play((1, 1, 1, 1)), grid, *difficulties)
    for name in ("ema_s", "ema_c", "ema_v"):
        np.testing.assert_allclose(found[name], play((2, 1, 0, 1))[name], atol=1e-12)
