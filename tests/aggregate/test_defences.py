"""Clipping, drift, caps, robust merges and the naming of suspects, on made-up updates."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetgate.aggregate import suspicion
from fleetgate.aggregate.check import Update
from fleetgate.aggregate.check.clipping import Clipping
from fleetgate.aggregate.check.drift import Drift, sketch
from fleetgate.aggregate.check.frozen import Frozen
from fleetgate.aggregate.check.haste import Haste
from fleetgate.aggregate.merge import Cohort, robust
from fleetgate.aggregate.weighting import Weights
from fleetgate.aggregate.weighting.cap import capped
from fleetgate.audit.defences import with_caps

START = {"bias": np.zeros(2, np.float32), "log_std": np.zeros(2, np.float32), "weight": np.ones((60, 60), np.float32)}


def honest(random, clients=8):
    def noisy():
        return {name: (x + random.normal(0, 0.01, x.shape)).astype(np.float32) for name, x in START.items()}

    return {client: Update(noisy(), {}, 0.5) for client in range(clients)}


def reviewed(check, updates, state):
    return check.review(updates, dict.fromkeys(updates, START), state)


def test_a_push_on_one_value_is_clipped_though_the_whole_update_looks_usual():
    updates = honest(np.random.default_rng(0))
    updates[3].parameters["bias"][1] += 0.4
    after = reviewed(Clipping(), updates, {})
    assert after[3].measures["update_norm"] < 1.5 * after[0].measures["update_norm"]
    assert after[3].measures["size_ratio"] > 20
    assert 0 < after[3].parameters["bias"][1] < 0.04
    assert after[3].parameters["weight"] is updates[3].parameters["weight"]


@pytest.mark.parametrize("clients", [2, 3, 8])
def test_the_largest_float_is_clipped_without_overflow_and_never_moves_the_bound(clients):
    updates, state = honest(np.random.default_rng(1), clients), {}
    updates[0].parameters["weight"][:] = np.finfo(np.float32).max
    after = reviewed(Clipping(), updates, state)
    assert np.linalg.norm(after[0].parameters["weight"] - 1) == pytest.approx(1.2, rel=0.1)
    assert np.isfinite(list(after[0].measures.values())).all()


def test_a_tensor_that_most_leave_alone_can_still_be_moved():
    updates = honest(np.random.default_rng(2))
    for client in range(1, 8):
        updates[client].parameters["log_std"][:] = 0
    updates[0].parameters["log_std"][:] = 0.005
    assert (reviewed(Clipping(), updates, {})[0].parameters["log_std"] == np.float32(0.005)).all()


def test_a_frozen_tensor_is_put_back_and_that_is_noted():
    updates = honest(np.random.default_rng(3), 2)
    updates[0].parameters["log_std"][:] = 0
    after = reviewed(Frozen(("log_std",)), updates, {})
    assert [(not each.parameters["log_std"].any(), each.measures["frozen_changed"]) for each in after.values()] == [
        (True, 0),
        (True, 1),
    ]


def test_a_steady_pull_of_the_usual_size_is_found_and_shrunk_while_noise_is_left_alone():
    random, state, doubts = np.random.default_rng(4), {}, {}
    pull = honest(random, 1)[0]
    for round_ in range(100):
        after = reviewed(Drift(), honest(random) | {5: pull}, state)
        suspicion.weigh(round_, {client: each.measures for client, each in after.items()}, doubts)
    assert suspicion.suspects(doubts) == [5]
    assert [each.measures["drift_factor"] == 1 for each in after.values()] == [client != 5 for client in range(8)]
    assert np.linalg.norm(after[5].parameters["weight"] - 1) < 0.3 * np.linalg.norm(pull.parameters["weight"] - 1)


@pytest.mark.parametrize(("pulling", "found"), [([2], False), ([2, 7, 9, 11], True)])
def test_a_slight_pull_is_found_once_several_clients_share_it(pulling, found):
    random, state = np.random.default_rng(7), {}
    pull = random.normal(0, 0.002, START["weight"].shape).astype(np.float32)
    for _ in range(80):
        updates = honest(random, 16)
        for client in pulling:
            updates[client].parameters["weight"] += pull
        after = reviewed(Drift(), updates, state)
    assert [client for client, each in after.items() if each.measures["drift_factor"] < 1] == pulling * found


def test_a_lasting_push_on_the_throttle_is_shrunk_and_one_on_the_brake_or_the_wheel_is_not():
    random, state, start = np.random.default_rng(8), {}, {"actor.0.bias": np.zeros(4), "actor.1.bias": np.zeros(2)}
    for _ in range(60):
        updates = {c: Update({n: random.normal(size=len(x)) for n, x in start.items()}, {}, 0.5) for c in range(9)}
        for client, push in {1: [0, 1.5], 2: [0, -1.5], 3: [1.5, 0]}.items():
            updates[client].parameters["actor.1.bias"] += push
        after = Haste().review(updates, dict.fromkeys(updates, start), state)
    factors = [each.measures["haste_factor"] for each in after.values()]
    assert (factors[1] < 0.2, min(factors[2:])) == (True, 1)
    np.testing.assert_allclose(after[1].parameters["actor.0.bias"], factors[1] * updates[1].parameters["actor.0.bias"])


@pytest.mark.parametrize(("difficulty", "shrunk"), [(0.1, False), (0.5, True), (0.9, True), (0.0, True)])
def test_a_push_on_the_throttle_is_let_be_in_an_easy_scenario_that_the_server_knows(difficulty, shrunk):
    random, state, start = np.random.default_rng(8), {}, {"actor.0.bias": np.zeros(2)}
    for _ in range(60):
        updates = {c: Update({"actor.0.bias": random.normal(size=2)}, {}, 0.5) for c in range(1, 9)}
        updates = {0: Update({"actor.0.bias": random.normal([0, 1.5])}, {}, difficulty)} | updates
        after = Haste().review(updates, dict.fromkeys(updates, start), state)
    assert (after[0].measures["haste_factor"] < 1) == shrunk


def test_updates_that_drift_has_shrunk_do_not_make_the_honest_seem_hasty():
    def hastes(shrunk):
        random, state, start = np.random.default_rng(8), {}, {"actor.0.bias": np.zeros(2)}
        for _ in range(60):
            updates = {c: Update({"actor.0.bias": random.normal([0, c / 20])}, {}, 0.5) for c in range(11)}
            updates |= {11 + c: Update(start, {}, 0.5, {"drift_factor": 0.01}) for c in range(shrunk)}
            after = Haste().review(updates, dict.fromkeys(updates, start), state)
        return [after[c].measures["haste"] for c in range(11)]

    assert hastes(5) == pytest.approx(hastes(0))


def test_hasty_clients_in_easy_scenarios_cast_no_blame_on_the_honest_in_hard_ones():
    random, state, start = np.random.default_rng(8), {}, {"actor.0.bias": np.zeros(2)}
    for _ in range(60):
        updates = {
            client: Update({"actor.0.bias": random.normal([0, 3 * (client < 3)])}, {}, difficulty)
            for client, difficulty in enumerate(np.linspace(0.3, 0.9, 16))
        }
        after = Haste().review(updates, dict.fromkeys(updates, start), state)
    assert [client for client, each in after.items() if each.trust < 1] == [0, 1, 2]


@pytest.mark.parametrize("vector", [np.ones(60_000), np.arange(60_000.0) % 256, np.eye(1, 300)[0]])
def test_a_sketch_keeps_the_length_of_a_patterned_vector(vector):
    assert np.linalg.norm(sketch(vector)) == pytest.approx(np.linalg.norm(vector), rel=0.2)


def test_a_slight_excess_is_forgotten_and_a_lasting_or_gross_one_is_named_for_good():
    state = {}
    for round_ in range(40):
        ratios = {0: 20 if round_ % 2 else 1, 1: 12, 2: 1000 if round_ == 3 else 1, 3: 0}
        suspicion.weigh(round_, {client: {"size_ratio": ratio} for client, ratio in ratios.items()}, state)
    assert [(each["client"], each["round"]) for each in state["accusations"]] == [(2, 3), (1, 8)]


@given(st.lists(st.tuples(st.floats(1e-9, 1), st.booleans()), min_size=1, max_size=20))
def test_capped_weights_sum_to_one_keep_their_proportions_and_match_the_audits(drawn):
    before = np.array([weight for weight, _ in drawn])
    before /= before.sum()
    caps = np.array([1 if suspect else 2 for _, suspect in drawn]) / len(drawn)
    after = capped(Weights(before, {}), caps).weights
    assert (after.sum(), bool((after <= caps + 1e-12).all())) == (pytest.approx(1), True)
    scales = (after / before)[after < caps - 1e-12]
    assert np.allclose(scales, scales[:1])
    np.testing.assert_allclose(after, with_caps(before, caps), atol=1e-12)


def test_a_client_without_weight_gets_none_of_the_excess():
    assert capped(Weights(np.array([0.9, 0.1, 0, 0, 0]), {}), np.full(5, 0.4)).weights.tolist() == [0.5, 0.5, 0, 0, 0]


@pytest.mark.parametrize("rule", robust.RULES)
def test_five_wild_updates_of_sixteen_cannot_drag_a_robust_merge(rule):
    updates = np.random.default_rng(5).normal(1, 0.1, (16, 40))
    updates[:5] = -1e6
    assert np.abs(robust.RULES[rule](updates, np.full(16, 1 / 16), 5) - 1).max() < 0.3


@pytest.mark.parametrize("rule", robust.RULES)
def test_a_closed_gate_counts_in_every_robust_merge(rule):
    updates = np.random.default_rng(6).normal(0, 0.1, (16, 40))
    updates[:8] += 1
    gated = np.repeat([0.01, 1], 8) / 8.08
    assert robust.RULES[rule](updates, gated, 3).mean() < 0.1 < 0.9 < robust.RULES[rule](updates, gated[::-1], 3).mean()


@pytest.mark.parametrize("rule", robust.RULES)
def test_updates_that_were_shrunk_take_no_honest_ones_place_in_a_robust_merge(rule):
    honest = np.random.default_rng(7).normal(1, 3, (11, 40))
    uploads = [{"x": row} for row in (*np.zeros((5, 40)), *honest)]
    cohort = Cohort({"x": np.zeros(40)}, uploads, np.full(16, 1 / 16), trust=[0.01] * 5 + [1] * 11)
    (merged,) = robust.Robust(rule)(cohort, {}).parameters
    np.testing.assert_allclose(merged["x"], robust.RULES[rule](honest, np.ones(11), 0), atol=1e-5)


@pytest.mark.parametrize("rule", robust.RULES)
def test_a_robust_merge_goes_on_when_those_set_aside_had_all_the_weight(rule):
    cohort = Cohort(
        {"x": np.zeros(2)}, [{"x": np.full(2, x)} for x in (9.0, 1, 1, 1)], np.eye(4)[0], trust=[0, 1, 1, 1]
    )
    np.testing.assert_allclose(robust.Robust(rule)(cohort, {}).parameters[0]["x"], 1, atol=1e-5)


def test_only_updates_that_lost_half_are_set_aside_and_no_more_than_a_merge_allows_for():
    assert robust.set_aside([0.4, 1, 0.1, 0.3, 1, 1, 1], 2) == [2, 3]
    assert robust.set_aside([0.9, 0.4, 1, 1, 1, 1, 1], 2) == [1]
