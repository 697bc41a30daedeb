"""Personal heads, DSWPA and SCAFFOLD's control variates, on plain arrays."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetgate.aggregate.merge import Cohort
from fleetgate.aggregate.merge.control_variates import ControlVariates
from fleetgate.aggregate.merge.dswpa import Dswpa, directions
from fleetgate.aggregate.merge.heads import Heads, head_names
from fleetgate.aggregate.merge.personal import personalised
from fleetgate.aggregate.settings import DswpaSettings
from fleetgate.policy.network import Network
from fleetgate.scenarios.cars import PLATFORMS

LIGHT, MEDIUM, HEAVY = PLATFORMS.values()


def layered(value):
    return {name: np.float32([value]) for name in ("actor.0.weight", "actor.1.weight", "actor.1.bias", "log_std")}


def cohort(values, clients=None, weights=None, **more):
    clients = clients or list(range(len(values)))
    weights = np.array(weights or [1 / len(values)] * len(values))
    return Cohort(layered(0), list(map(layered, values)), weights, clients=clients, **more)


def test_a_head_is_the_last_layer_of_each_network_however_deep():
    names = head_names(dict.fromkeys(Network.relu(3, [2] * 11, [2], 1).parameter_shapes()))
    layers = ("actor.11", "cost_critic.11", "reward_critic.1")
    assert names == [f"{layer}.{part}" for layer in layers for part in ("bias", "weight")]


def test_each_client_keeps_its_head_on_the_merged_body_even_while_absent():
    state = {}
    (merged,) = Heads()(cohort([1, 2, 6], everyone=3), state).parameters
    assert merged == layered(3)
    assert personalised(merged, 2, state) == layered(3) | {"actor.1.weight": 6, "actor.1.bias": 6}
    (merged,) = Heads()(cohort([4, 6], everyone=3), state).parameters
    assert [personalised(merged, client, state)["actor.1.bias"] for client in range(3)] == [4, 6, 5 + 3]


def own_means(values, platforms, tau=0.5, **more):
    state = {}
    (merged,) = Dswpa(DswpaSettings(tau=tau))(cohort(values, platforms=platforms, **more), state).parameters
    return [float(personalised(merged, client, state)["log_std"][0]) for client in range(len(platforms))]


def test_dswpa_by_hand():
    # Two kinds standardise to opposite directions, so the cosines are 1 and -1.
    near, far = math.exp(2), math.exp(-2)
    light = (0.5 * near * 1 + 0.25 * near * 3 + 0.25 * far * 9) / (0.75 * near + 0.25 * far)
    heavy = (0.5 * far * 1 + 0.25 * far * 3 + 0.25 * near * 9) / (0.75 * far + 0.25 * near)
    found = own_means([1, 3, 9], [LIGHT, LIGHT, HEAVY, HEAVY], weights=[0.5, 0.25, 0.25])
    assert found == pytest.approx([light, light, heavy, heavy])


def test_dswpa_runs_from_classes_alone_to_one_global_model():
    platforms = [LIGHT, LIGHT, MEDIUM, HEAVY]
    assert own_means([1, 3, 5, 11], platforms, tau=1e-3) == pytest.approx([2, 2, 5, 11])
    assert own_means([1, 3, 5, 11], platforms, tau=1e6) == pytest.approx([5] * 4, abs=1e-4)
    assert own_means([1, 3, 5], [(0.1, 0.7, 2.469)] * 3) == pytest.approx([3] * 3)
    assert own_means([1, 3, 8], [LIGHT, HEAVY, (math.nan,) * 3])[2] == pytest.approx(4)


@given(st.floats(1e-3, 1e3), st.floats(-1e3, 1e3))
def test_the_units_of_a_platform_do_not_matter(scale, shift):
    platforms = np.array([LIGHT, MEDIUM, MEDIUM, HEAVY])
    np.testing.assert_allclose(directions(platforms * [scale, 1, 1] + [0, shift, 0]), directions(platforms), atol=1e-6)


def federated_optimum(corrects, absent=lambda round_: None):
    """Two clients descend a/2 (x - b)^2 for 20 steps a round. Their sum is least at 9."""
    merge, state, x = ControlVariates(), {}, {"x": np.zeros(1)}
    for round_ in range(200):
        corrections, uploads = merge.corrections(state) if corrects else [], {}
        for client, (a, b) in enumerate([(1, 0), (9, 10)]):
            y = x["x"]
            for _ in range(20):
                y = y - 0.02 * a * (y - b) + (corrections[client]["x"] / 20 if corrections else 0)
            if client != absent(round_):
                uploads[client] = {"x": y}
        shares = np.full(len(uploads), 1 / len(uploads))
        (x,) = merge(Cohort(x, list(uploads.values()), shares, clients=list(uploads), everyone=2), state).parameters
    return float(x["x"][0])


def test_scaffold_reaches_the_optimum_that_fedavg_drifts_from():
    assert federated_optimum(False) < 8
    assert federated_optimum(True) == pytest.approx(9, abs=1e-6)
    assert federated_optimum(True, lambda round_: round_ % 5) == pytest.approx(9, abs=1e-6)
