"""A server's checks on its neighbours' models."""

from statistics import fmean

import numpy as np
import pytest

from fleetgate.aggregate.updates import difference, flat, moved
from fleetgate.core.tensors import pack_state
from fleetgate.peer import dcmu, jobs
from fleetgate.peer.checks import Checks
from fleetgate.peer.config import PeerDefenceSettings, load_peer_config
from fleetgate.peer.inprocess import unstored
from fleetgate.peer.task import build_task
from fleetgate.policy.model import decode_tensors, encode_tensors

START = {"a": np.zeros(4, np.float32), "b": np.zeros(4, np.float32)}


def at(a, b=None):
    return {"a": np.full(4, a, np.float32), "b": np.full(4, a if b is None else b, np.float32)}


def reviewed(models, heard, frozen=(), start=START, better=False):
    found = Checks(PeerDefenceSettings(), 0, start, frozen, lambda _: better).review(models, heard)
    return {server: [float(tensor[0]) for tensor in update.parameters.values()] for server, update in found.items()}


def test_the_first_sender_is_held_to_the_servers_own_update():
    assert reviewed({0: at(1), 1: at(100, 1.5)}, {})[1] == pytest.approx([2, 1.5])


def test_senders_of_earlier_rounds_set_what_is_usual():
    heard = {}
    for sender in (1, 2, 3):
        reviewed({0: at(1), sender: at(3)}, heard)
    assert reviewed({0: at(1), 1: at(6)}, heard, better=True)[1] == [6, 6]
    # Cut to twice the usual 3, and then drawn in.
    assert reviewed({0: at(1), 4: at(30)}, heard)[4][0] < 0.24
    assert reviewed({0: at(1), 4: at(30)}, heard, better=True)[4] == pytest.approx([6, 6])


@pytest.mark.parametrize("lie", [1e-9, 1e5])
def test_one_sender_has_one_voice_however_often_it_is_heard(lie):
    heard = {}
    reviewed({0: at(1), 1: at(1), 2: at(1), 3: at(1)}, heard)
    for _ in range(20):
        reviewed({0: at(1), 4: at(lie)}, heard)
    found = reviewed({0: at(1), 1: at(2), 4: at(1e5)}, heard)
    assert (found[1], found[4][0] < 1e-6) == ([2, 2], True)


def hearings(lie, senders=4, rounds=30, better=False, seed=0):
    """Each round's reviews. Honest models lie a step of noise away, and so does sender 1 where `lie` gives None."""
    random, start, heard = np.random.default_rng(seed), {"a": np.zeros(1000, np.float32)}, {}
    for round_ in range(rounds):
        models = {j: {"a": random.normal(size=1000).astype(np.float32)} for j in range(senders + 1)}
        if (told := lie(round_)) is not None:
            models[1] = {"a": np.full(1000, told, np.float32)}
        yield Checks(PeerDefenceSettings(), 0, start, (), lambda _: better).review(models, heard)


@pytest.mark.parametrize("seed", range(5))
def test_a_sender_that_pulls_one_way_is_drawn_in_though_it_is_no_further_than_the_others(seed):
    first, *_, last = rounds = list(hearings(lambda _: 1, seed=seed))
    assert {found[j].trust for found in rounds for j in (2, 3, 4)} | {first[1].trust} == {1}
    assert (last[1].measures["clip_factor"], last[1].trust < 0.4) == (1, True)
    assert last[1].trust == pytest.approx((1.5 / last[1].measures["drift_ratio"]) ** 8)
    assert last[1].parameters["a"] == pytest.approx(last[1].trust)


def test_drift_spares_a_better_model_and_needs_three_senders():
    *_, better = hearings(lambda _: 1, better=True)
    assert (better[1].trust, better[1].measures["drift_ratio"] > 2) == (1, True)
    (*_, two), (*_, three) = (hearings(lambda _: 1, senders) for senders in (2, 3))
    assert (two[1].trust, "drift_ratio" in two[1].measures, three[1].trust < 0.4) == (1, False, True)


def test_a_sender_is_spared_if_going_half_way_to_it_helps():
    def trust(best):
        checks = Checks(PeerDefenceSettings(), 0, START, (), lambda model: abs(model["a"][0] - best) < abs(best))
        return checks.review({0: at(1), 1: at(2), 2: at(3), 3: at(30)}, {})[3].trust

    assert (trust(best=10), trust(best=5) < 0.1) == (1, True)


def test_one_wild_model_is_forgotten_within_twenty_hearings():
    trust = [found[1].trust for found in hearings(lambda round_: 1e6 if round_ == 5 else None)]
    assert (trust[4], trust[5] < 1e-6, trust[25]) == (1, True, 1)


def test_the_order_in_which_senders_were_first_heard_changes_no_bit():
    random = np.random.default_rng(0)
    models = {j: {name: random.normal(size=4).astype(np.float32) for name in START} for j in range(12)}
    checks, heard = Checks(PeerDefenceSettings(), 0, START, (), lambda _: False), {}
    checks.review(models, heard)
    reversed_ = {name: dict(reversed(table.items())) for name, table in heard.items()}
    first, second = (
        [each.measures for each in checks.review(models, memory).values()] for memory in (heard, reversed_)
    )
    assert first == second


def test_the_memory_that_a_round_began_with_is_left_as_it_was():
    earlier = {}
    reviewed({j: at(j + 1) for j in range(4)}, earlier)
    before = pack_state(earlier)
    reviewed({0: at(1), 1: at(5), 4: at(2)}, dict(earlier))
    assert pack_state(earlier) == before


def test_a_server_without_data_learns_but_no_further_than_twice_its_models_size():
    heard, start = {}, at(3)
    assert reviewed({0: start, 1: start}, heard, start=start)[1] == [3, 3]
    assert reviewed({0: start, 2: at(8)}, heard, start=start)[2] == [8, 8]
    assert reviewed({0: start, 2: at(9e5)}, heard, start=start)[2] == pytest.approx([9, 9])


def test_servers_without_data_have_no_say_in_the_usual_pull():
    found = reviewed({0: at(1), 1: START, 2: START, 3: START, 4: at(2)}, {})
    assert found[4] == [2, 2]


def test_a_frozen_tensor_stays():
    assert reviewed({0: at(1, 0), 1: at(1)}, {}, ("b",))[1] == [1, 0]


def test_no_model_ends_further_away_or_past_twice_the_second_nearest_of_three():
    random = np.random.default_rng(0)
    for _ in range(100):
        sizes = 10 ** random.uniform(-3, 3, 3)
        found = reviewed(dict(enumerate(map(at, sizes))), {})
        assert [found[j][0] for j in (1, 2)] == pytest.approx(np.minimum(sizes[1:], 2 * np.median(sizes)), rel=1e-5)


def scaled_by_server_0(own):
    model = {name: (1 if own.server else 10) * x for name, x in decode_tensors(own.offer.parameters).items()}
    return own.offer._replace(parameters=encode_tensors(model))


def test_by_default_a_liar_is_drawn_in_and_the_records_say_so():
    def run(preset):
        entries = list(unstored(load_peer_config(None, ["seed=100", "links=random"], preset), scaled_by_server_0))
        return fmean(row["test"] for row in entries[-1].servers[1:]), [r for e in entries for r in e.state["links"]]

    (checked, links), (unchecked, plain) = run(None), run("protocol")
    assert checked > max(unchecked + 0.1, 0.8)
    assert max(row["kept"] for row in links if row["sender"] == 0) < 0.2
    assert fmean(row["kept"] for row in links if row["sender"]) > 0.8
    assert {row["kept"] for row in plain} == {None}
    judged = [row for row in links if row["sender"] == 0 and row["drift_ratio"] is not None]
    assert np.median([row["drift_ratio"] for row in judged]) > 5
    assert np.median([row["weight"] for row in judged]) < 0.05


@pytest.mark.long
def test_drivers_learn_beside_a_server_that_keeps_sending_the_first_model():
    config = load_peer_config(None, ["task=driving", "namespace=development", "seed=101"])
    first = encode_tensors(build_task(config).initial())
    *_, last = unstored(config, lambda own: own.offer if own.server else own.offer._replace(parameters=first))
    assert fmean(row["test"] for row in last.servers[1:]) > 0.75


@pytest.mark.long
def test_drivers_learn_beside_a_server_that_reverses_its_updates():
    def sends(own):
        step = flat(difference(decode_tensors(own.offer.parameters), own.start))
        return own.offer if own.server else own.offer._replace(parameters=encode_tensors(moved(own.start, -4 * step)))

    # On this seed, a check that leaves half of the lie teaches every driver to stand still.
    *_, last = unstored(load_peer_config(None, ["task=driving", "namespace=development", "seed=106"]), sends)
    assert fmean(row["test"] for row in last.servers[1:]) > 0.75


def test_a_server_with_most_of_the_data_is_not_shut_out():
    keys = ["seed=101", "classification.split=power-law", "classification.exponent=3"]
    *_, last = unstored(load_peer_config(None, keys))
    assert last.summary["test"] > 0.9


def test_a_server_remembers_its_senders_and_weighs_what_the_checks_left():
    config, last = load_peer_config(None, ["seed=100"]), None
    for round_, sender in enumerate((2, 0)):
        own, theirs = jobs.train(config, 1, round_, last), jobs.train(config, sender, round_, None)
        last = jobs.mix(config, own, {sender: scaled_by_server_0(theirs)}, round_)
    assert last.memory.heard["norms"].keys() == last.memory.heard["running_means"].keys() == {"0", "1", "2"}
    as_sent = build_task(config).losses(decode_tensors(scaled_by_server_0(theirs).parameters), own.probe)
    assert last.report.receipts[0].importance < dcmu.importance(as_sent) / 2
