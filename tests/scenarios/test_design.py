import itertools
from collections import defaultdict

import numpy as np
import pytest

from fleetgate.scenarios import design
from fleetgate.scenarios.difficulty import components, difficulty
from fleetgate.scenarios.knobs import KnobEnds, Knobs
from fleetgate.scenarios.levels import SuiteLevels

LEVELS = SuiteLevels()


def columns(clients):
    levels = np.array([design.train_scenario(run, LEVELS).knobs for run in design.design_runs(clients)])
    return dict(zip("ABCDEF", np.where(levels > 0.5, 1, -1).T, strict=True))


def words_equal_to_one(factors):
    words = ("".join(word) for size in range(1, 7) for word in itertools.combinations("ABCDEF", size))
    return {word for word in words if abs(np.prod([factors[f] for f in word], axis=0).mean()) == 1}


def test_sixteen_clients_have_the_defining_relation():
    assert words_equal_to_one(columns(16)) == {"ABCE", "BCDF", "ADEF"}
    assert len({design.train_scenario(run, LEVELS).knobs for run in range(16)}) == 16


def test_the_alias_chains():
    factors, chains = columns(16), defaultdict(list)
    for a, b in itertools.combinations("ABCDEF", 2):
        chains[tuple(factors[a] * factors[b])].append(a + b)
    expected = ["AB=CE", "AC=BE", "AD=EF", "AE=BC=DF", "AF=DE", "BD=CF", "BF=CD"]
    assert sorted("=".join(chain) for chain in chains.values()) == expected


def test_eight_clients_are_a_resolution_three_fraction():
    words = words_equal_to_one(columns(8))
    assert (len(words), min(map(len, words))) == (7, 3)


@pytest.mark.parametrize("clients", [2, 4, 6, 8, 16, 20, 160])
def test_every_knob_is_low_as_often_as_high(clients):
    assert [(len(column), column.sum()) for column in columns(clients).values()] == [(clients, 0)] * 6


def test_low_is_an_eighth_but_shocks_are_off():
    assert design.train_scenario(0, LEVELS).knobs == (1 / 8, 1 / 8, 0, 1 / 8, 1 / 8, 1 / 8)
    assert design.train_scenario(15, LEVELS).knobs == (7 / 8,) * 6
    assert design.train_scenario(3, LEVELS).name == "train/03"


def test_difficulty_by_hand():
    knobs = Knobs(bias=0.3, ou=0.6, shock=0.0, traffic=0.5, geometry=1.0, vru=0.2)
    assert components(knobs) == pytest.approx((0.3, 0.5, 1.0, 0.2))
    assert difficulty(knobs) == pytest.approx(0.5)


def test_traffic_density_is_linear_between_its_ends():
    assert [KnobEnds().density(level) for level in (0, 0.5, 1)] == pytest.approx([0.02, 0.085, 0.15])
