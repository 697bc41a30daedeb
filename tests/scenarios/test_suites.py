import hashlib
import itertools
import json
from fractions import Fraction

import numpy as np
import pytest

from fleetgate.core.errors import InputError
from fleetgate.scenarios.cars import Car
from fleetgate.scenarios.difficulty import components, difficulty
from fleetgate.scenarios.knobs import KnobEnds, Shift, definition_sha256
from fleetgate.scenarios.levels import SuiteLevels
from fleetgate.scenarios.manifest import scenario_manifest
from fleetgate.scenarios.suites import SUITE_ROLES, Pool, suites

SUITES = suites(KnobEnds(), SuiteLevels())
PICKED = ["fit", "validation", "accept", "distill", "h3", "h3-dev"]
GRID = list(itertools.product([Fraction(k, 8) for k in range(9)], repeat=4))


def phi(scenario):
    return tuple(Fraction(x).limit_denominator(10_000) for x in components(scenario.knobs))


def squared(a, b):
    return sum((x - y) ** 2 for x, y in zip(a, b, strict=True))


def tie_break(point):
    dist, traffic, geometry, vru = map(float, point)
    knobs = {"bias": dist, "ou": dist, "shock": dist, "traffic": traffic, "geometry": geometry, "vru": vru}
    return hashlib.sha256(json.dumps(knobs, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def pool_before(suite):
    earlier = [name for name in SUITES if name not in [*PICKED[PICKED.index(suite) :], "ft"]]
    return set(GRID) - {phi(scenario) for name in earlier for scenario in SUITES[name]}


def take(pool, cost, allowed=lambda point: True):
    costs = {point: cost(point) for point in pool if allowed(point)}
    least = min(costs.values())
    pick = min((point for point in costs if costs[point] == least), key=tie_break)
    pool.remove(pick)
    return pick


def test_sizes():
    assert {name: len(suite) for name, suite in SUITES.items()} == {
        **{"train": 16, "id": 16, "sds-dev": 4, "fit": 17, "validation": 4, "accept": 6, "ft": 1, "distill": 4},
        **{"h3": 17, "h3-dev": 17, "mild": 3, "moderate": 3, "severe": 3, "extreme": 3, "probes": 5},
    }
    assert SUITE_ROLES.keys() == SUITES.keys()


def test_ft_is_the_only_shared_scenario():
    picked = [phi(scenario) for name in PICKED for scenario in SUITES[name]]
    assert len(set(picked)) == len(picked)
    assert set(picked) <= pool_before("fit")
    assert SUITES["ft"][0].knobs == SUITES["accept"][2].knobs


@pytest.mark.parametrize("suite", ["validation", "distill"])
def test_corner_suites_match_a_search_in_fractions(suite):
    low, high, pool = Fraction(1, 5), Fraction(4, 5), pool_before(suite)
    targets = [(low,) * 4, (high, low, high, low), (low, high, low, high), (high,) * 4]
    assert [phi(s) for s in SUITES[suite]] == [take(pool, lambda p, t=t: squared(p, t)) for t in targets]


def test_accept_matches_a_search_in_fractions():
    pool, picks, third = pool_before("accept"), [], Fraction(4, 3)
    bands = [lambda p: sum(p) < third, lambda p: third <= sum(p) <= 2 * third, lambda p: sum(p) > 2 * third]
    for band, sixths in zip(bands, (1, 3, 5), strict=True):
        picks.append(take(pool, lambda p, sixths=sixths: squared(p, (Fraction(sixths, 6),) * 4), band))
        picks.append(take(pool, lambda p: -min(squared(p, pick) for pick in picks), band))
    assert [phi(scenario) for scenario in SUITES["accept"]] == picks


def test_h3_starts_as_a_greedy_maximin_search_does():
    pool = {point for point in pool_before("h3") if 0 not in point and 1 not in point}
    picks = [take(pool, lambda p: squared(p, (Fraction(1, 2),) * 4))]
    for _ in range(4):
        picks.append(take(pool, lambda p: -min(squared(p, pick) for pick in picks)))
    assert [phi(scenario) for scenario in SUITES["h3"][:5]] == picks
    assert all(0 < x < 1 for scenario in SUITES["h3"] + SUITES["h3-dev"] for x in phi(scenario))


def test_the_fit_grid_spans_d_and_identifies_the_four_effects():
    points = np.array([phi(scenario) for scenario in SUITES["fit"]], dtype=float)
    assert np.linalg.matrix_rank(np.column_stack([np.ones(17), points])) == 5
    # Train holds the diagonal's point at 7/8, so that pick is one step away.
    assert np.abs(points[:9] - np.arange(9)[:, None] / 8).sum(axis=1).tolist() == [0] * 7 + [1 / 8, 0]


def test_an_exhausted_pool_is_an_error():
    pool = Pool()
    origin_only = pool.points.sum(axis=1) == 0
    pool.nearest((Fraction(0),) * 4, origin_only)
    with pytest.raises(InputError, match="no point left"):
        pool.nearest((Fraction(0),) * 4, origin_only)


@pytest.mark.parametrize(
    ("level", "times", "signs", "friction", "noise", "density"),
    [
        ("mild", 1.25, (1, 1), 0.9, 0.01, None),
        ("moderate", 1.5, (-1, 1), 0.75, 0.02, None),
        ("severe", 2, (-1, -1), 0.6, 0.05, 0.2),
        ("extreme", 2.5, (1, 1), 0.45, 0.1, 0.25),
    ],
)
def test_ood_levels(level, times, signs, friction, noise, density):
    a, b, c = SUITES[level]
    mixed = level == "extreme"
    assert (a.knobs, a.shift) == ((times * 7 / 8,) * 3 + (0.5,) * 3, Shift(signs, mixed))
    assert (b.knobs, b.shift) == ((7 / 8,) * 3 + (0.5,) * 3, Shift(car=Car(friction=friction, observation_noise=noise)))
    assert c.shift == Shift(
        signs, mixed, Car(friction=friction, observation_noise=noise), bottleneck=density is not None
    )
    assert KnobEnds().density(c.knobs.traffic) == pytest.approx(density or 0.085)


def test_the_levels_are_settings():
    moved = suites(KnobEnds(), SuiteLevels(train_high=0.5, mild_friction=0.8))
    assert moved["train"][15].knobs == (0.5,) * 6
    assert (moved["mild"][2].knobs.bias, moved["mild"][2].shift.car.friction) == (0.625, 0.8)


def test_ood_difficulty_is_not_clipped():
    assert difficulty(SUITES["extreme"][2].knobs) > 1


def test_each_probe_changes_one_axis():
    base = SUITES["mild"][1].definition() | {"friction": None, "observation_noise": None}
    changed = [sorted(k for k, v in probe.definition().items() if base.get(k) != v) for probe in SUITES["probes"]]
    assert changed == [["bias", "ou", "shock"], ["bias_signs"], ["shock"], ["friction"], ["observation_noise"]]


def test_the_hash_is_of_canonical_json():
    assert definition_sha256({"b": 1 / 3, "a": 1.0}) == hashlib.sha256(b'{"a":1.0,"b":0.33333333}').hexdigest()


def test_the_manifest_records_each_pick_with_its_hash_and_distance():
    manifest = json.loads(json.dumps(scenario_manifest(KnobEnds(), SuiteLevels(), SUITES["train"][:2], SUITES)))
    assert [client["name"] for client in manifest["clients"]] == ["train/00", "train/01"]
    for entry, scenario in zip(manifest["suites"]["validation"], SUITES["validation"], strict=True):
        assert entry["sha256"] == tie_break(phi(scenario))
        assert entry["distance"] == pytest.approx(
            np.linalg.norm(np.subtract(list(entry["phi"].values()), entry["target"]))
        )
