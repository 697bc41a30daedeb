import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import r2_score
from statsmodels.stats.proportion import proportion_confint

from fleetgate.aggregate.bounds import COLLISION, SUCCESS, VIOLATION, pessimistic_bounds, wilson_bound
from fleetgate.aggregate.curves import fit_curve, fit_flags, fit_grid, nearest_rank_quantile, trend
from fleetgate.aggregate.settings import CurveSettings

D = np.linspace(0, 1, 17)
eighths = st.lists(st.integers(0, 8), min_size=17, max_size=17).map(lambda values: np.array(values) / 8)


def test_wilson_by_hand():
    # With no events the upper bound is z^2 / (n + z^2), and z^2 = 1.642374.
    bounds = pessimistic_bounds({SUCCESS: [25, 0], COLLISION: [0, 25]}, 25, 0.9)
    assert bounds[COLLISION] == pytest.approx([1.642374 / 26.642374, 1])
    assert bounds[SUCCESS] == pytest.approx([25 / 26.642374, 0])


@pytest.mark.parametrize("episodes", [1, 25, 400])
def test_wilson_agrees_with_statsmodels(episodes):
    events = np.arange(episodes + 1)
    expected = proportion_confint(events, episodes, alpha=0.2, method="wilson")
    np.testing.assert_allclose([wilson_bound(events, episodes, 0.9, side) for side in (-1, 1)], expected, atol=1e-12)


def test_isotonic_by_hand():
    curve = fit_curve(np.array([0.2, 0.4, 0.6, 0.8]), np.array([0.1, 0.4, 0.2, 0.7]), +1)
    assert curve([0, 0.3, 0.5, 0.7, 2]) == pytest.approx([0.1, 0.2, 0.3, 0.5, 0.7])
    assert curve.r2 == pytest.approx(1 - 0.02 / 0.21)


def test_a_wrong_trend_gives_a_clipped_line_that_is_constant_beyond_its_range():
    curve = fit_curve(np.array([0.2, 0.4, 0.6]), np.array([0.9, 0.0, 0.0]), +1)
    assert not curve.isotonic
    assert curve([0, 0.2, 0.4, 0.6, 1]) == pytest.approx([0.75, 0.75, 0.3, 0, 0])


@pytest.mark.filterwarnings("ignore::scipy.stats.ConstantInputWarning")
@given(eighths.filter(lambda d: len(set(d)) > 1), eighths, st.sampled_from([-1, 1]))
def test_curves_agree_with_scikit_learn(difficulty, rate, direction):
    curve, at = fit_curve(difficulty, rate, direction), np.linspace(-0.5, 1.5, 41)
    assert trend(difficulty, rate) == np.sign(np.nan_to_num(stats.spearmanr(difficulty, rate).statistic).round(12))
    assert curve.isotonic == (trend(difficulty, rate) == direction)
    if curve.isotonic:
        expected = IsotonicRegression(increasing=direction > 0, out_of_bounds="clip").fit(difficulty, rate).predict(at)
    else:
        expected = np.polyval(np.polyfit(difficulty, rate, 1), at.clip(difficulty.min(), difficulty.max())).clip(0, 1)
    np.testing.assert_allclose(curve(at), expected, atol=1e-12)
    assert curve.r2 == pytest.approx(r2_score(rate, curve(difficulty)) if np.ptp(rate) else 0, abs=1e-12)


def test_the_nearest_rank_quantile():
    assert nearest_rank_quantile(np.arange(17.0, 0, -1), 0.9) == 16
    assert nearest_rank_quantile(np.arange(1.0, 101), 0.07) == 7  # 0.07 * 100 exceeds 7 in floating point


def test_the_cap_follows_q_down_but_never_above_its_first_value():
    first = fit_grid(D, {COLLISION: 0.4 * D}, None, CurveSettings())
    better = fit_grid(D, {COLLISION: 0.2 * D}, first, CurveSettings())
    worse = fit_grid(D, {COLLISION: 0.8 * D}, better, CurveSettings())
    assert [fit.c_max for fit in (first, better, worse)] == pytest.approx([0.375, 0.1875, 0.375])
    assert fit_grid(D, {COLLISION: 0.4 * D}, None, CurveSettings(c_hard=0.1)).c_max == 0.1


@pytest.mark.parametrize("channel", [SUCCESS, COLLISION, VIOLATION], ids=lambda channel: channel.letter)
def test_each_curve_raises_its_own_flags(channel):
    sound = {SUCCESS: 1 - D, COLLISION: D, VIOLATION: D}
    zigzag = 0.5 + 0.3 * (-1) ** np.arange(17) + 0.01 * channel.worse * D

    def flags(bounds):
        return fit_flags(fit_grid(D, bounds, None, CurveSettings()), [0.5], CurveSettings())

    assert flags(sound) == []
    assert flags(sound | {channel: 1 - sound[channel]}) == [f"FIT_FALLBACK_{channel.letter.upper()}"]
    assert flags(sound | {channel: zigzag}) == [f"FIT_WEAK_{channel.letter.upper()}"]


def test_support_is_weak_only_when_over_a_tenth_of_clients_lie_outside():
    fit = fit_grid(D / 2, {COLLISION: D}, None, CurveSettings())
    assert fit_flags(fit, [0.5] * 9 + [0.6], CurveSettings()) == []
    assert fit_flags(fit, [0.5] * 8 + [0.6], CurveSettings()) == ["FIT_SUPPORT_WEAK"]


@pytest.mark.parametrize(("every", "rounds"), [(10, [0, 10, 20]), ("never", [0]), (float("inf"), [0])])
def test_refit_rounds(every, rounds):
    assert [t for t in range(25) if CurveSettings(refit_every=every).refits(t)] == rounds
