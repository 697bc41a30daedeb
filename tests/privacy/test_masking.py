"""Secure aggregation between parties in one process: what opens, what stays shut, and what a client refuses."""

from typing import get_args

import numpy as np
import pytest
import scipy.stats
import shamirs
from hypothesis import given, settings
from hypothesis import strategies as st

from fleetgate.core.errors import InputError
from fleetgate.privacy import masks
from fleetgate.privacy.messages import Boxes, Member, Roster, Shares, Stage, Survivors, Terms, Unsigned
from fleetgate.privacy.opening import NotOpenedError, open_sum
from fleetgate.privacy.party import Party

STAGES = get_args(Stage)


class Pledge(dict):
    def check(self, what, value):
        if self.get(what, value) != value:
            raise InputError(f"other {what}")

    def make(self, what, value):
        self.check(what, value)
        self[what] = value


class Clients:
    """`lost` has the stage from which a client is silent. The two hooks change what a client is sent, or sends."""

    def __init__(self, count, size=20):
        random = np.random.default_rng(count)
        self.terms, self.updates = Terms(b"round", range(count), size), random.uniform(-1, 1, (count, size))
        raw = random.uniform(1, 1.3, count)
        self.weights, self.pledges = dict(enumerate((raw / raw.sum()).tolist())), [Pledge() for _ in range(count)]

    def plain(self, client, weight=None):
        return masks.quantised((weight or self.weights[client]) * self.updates[client], 1.0)

    def open(self, lost=None, prompt=lambda *sent: sent[-1], answer=lambda *sent: sent[-1], terms=None):
        self.answers = {}
        self.parties = {
            c: Party(
                c,
                (terms or {}).get(c, self.terms),
                bytes([c]) * 32,
                lambda w, c=c: self.plain(c, w),
                Unsigned(),
                pledge,
            )
            for c, pledge in enumerate(self.pledges)
        }

        def ask(stage, prompts):
            answers = self.answers[stage] = {}
            for client, sent in prompts.items():
                if STAGES.index(stage) < (lost or {}).get(client, len(STAGES)):
                    try:
                        given = self.parties[client].answer(stage, prompt(stage, client, sent))
                        answers[client] = answer(stage, client, given)
                    except InputError as error:
                        answers[client] = str(error)
            return answers

        return open_sum(self.weights, self.terms, ask, Unsigned())

    def sum_of(self, clients):
        return np.sum([self.plain(client) for client in clients], axis=0, dtype=np.uint32)


@settings(max_examples=120)
@given(st.data())
def test_the_sum_is_the_plain_integer_sum_whoever_drops_out_and_whenever(data):
    count = data.draw(st.integers(3, 16))
    lost = data.draw(st.dictionaries(st.integers(0, count - 1), st.integers(0, 4), max_size=(count - 1) // 3))
    clients = Clients(count)
    total, survivors = clients.open(lost)
    assert survivors == [client for client in range(count) if lost.get(client, 5) > STAGES.index("mask")]
    assert (total == clients.sum_of(survivors)).all()
    exact = sum(clients.weights[client] * clients.updates[client] for client in survivors)
    np.testing.assert_allclose(masks.dequantised(total, 1.0), exact, atol=count * 2.0**-30)


@pytest.mark.parametrize("stage", range(5))
def test_with_a_third_lost_nothing_opens(stage):
    with pytest.raises(
        NotOpenedError, match=f"4 clients took part in the stage {STAGES[stage]}, and a masked sum needs 5"
    ):
        Clients(6).open({0: stage, 3: stage})


def test_each_masked_update_looks_uniform_even_with_its_own_mask_taken_off():
    clients = Clients(4, size=50_000)
    clients.updates[:] = 0.001
    clients.open()
    sent = {client: np.frombuffer(data, "<u4") for client, data in clients.answers["mask"].items()}
    revealed = {holder: Shares.decode(data).shares for holder, data in clients.answers["unmask"].items()}
    seed = masks.joined({holder: revealed[holder][0] for holder in range(3)}, range(4))

    def p_value(values):
        return scipy.stats.chisquare(np.bincount(values.view(np.uint8), minlength=256)).pvalue

    assert masks.digest(seed) == clients.parties[0]._advert.seed_digest
    for seen in (*sent.values(), sent[0] - sent[1], sum(sent.values()), sent[0] - masks.mask(seed, 50_000)):
        assert p_value(seen) > 1e-9
    assert p_value(clients.plain(0)) < 1e-9


def test_a_retry_opens_the_same_sum_again_and_never_another():
    clients = Clients(7)
    first = clients.open()
    assert (clients.open({2: 4}).total == first.total).all()
    for lost, why in (({2: 2}, "other survivors"), ({2: 0}, "other weights")):
        with pytest.raises(NotOpenedError, match=why):
            clients.open(lost)
        assert "unmask" not in clients.answers
    clients.weights |= {0: clients.weights[1], 1: clients.weights[0]}
    with pytest.raises(NotOpenedError, match="other weights"):
        clients.open()
    assert "mask" not in clients.answers


def test_a_client_that_masked_and_never_confirmed_enters_no_second_sum_with_new_updates_of_the_others():
    clients = Clients(7)
    clients.open({2: 3})

    def renamed(stage, client, sent):
        if stage == "advertise" and client != 2:
            clients.parties[client]._update = bytes(32)
        return sent

    clients.pledges = [pledge if client == 2 else Pledge() for client, pledge in enumerate(clients.pledges)]
    assert 2 not in clients.open(prompt=renamed).survivors


@pytest.mark.parametrize("weights", [[0.97, 0.01, 0.01, 0.01], [0.4, 0.3, 0.3, 0], [0.5] * 4])
def test_weights_that_would_expose_a_client_are_refused(weights):
    clients = Clients(4)
    clients.weights = dict(enumerate(weights))
    with pytest.raises(NotOpenedError, match="over half of the sum"):
        clients.open()


def test_under_a_budget_unequal_weights_are_refused():
    clients = Clients(4)
    clients.terms = clients.terms._replace(equal_weights=True)
    with pytest.raises(NotOpenedError, match="the weights are not equal"):
        clients.open()


@given(st.integers(3, 40), st.data())
def test_weights_under_the_servers_cap_never_expose(called, data):
    least = masks.threshold(called)
    present = data.draw(st.integers(least, called))
    cap, weights = masks.greatest_weight(present, called), []
    for _ in range(present):  # the worst case: as many as possible at the cap
        weights.append(min(cap, 1 - sum(weights)))
    assert not masks.exposes(weights, least)


def test_a_client_that_was_sent_another_model_is_left_out_and_sends_nothing():
    clients = Clients(4)
    assert clients.open(terms={1: clients.terms._replace(context=b"other")}).survivors == [0, 2, 3]


def test_a_client_that_was_sent_other_weights_masks_nothing():
    def other_weights(stage, client, sent):
        if (stage, client) != ("share", 1):
            return sent
        members = Roster.decode(sent).members
        return Roster(members={c: Member(advert=each.advert, weight=0.25) for c, each in members.items()}).encode()

    clients = Clients(4)
    with pytest.raises(NotOpenedError):
        clients.open(prompt=other_weights)
    assert "sent the same keys and weights are 1" in clients.answers["mask"][1]


def test_a_server_that_tells_of_two_lists_of_survivors_gets_no_share():
    def split_view(stage, client, sent):
        short = Survivors(dealers=list(range(7)), survivors=list(range(6)))
        return short.encode() if stage == "confirm" and client < 3 else sent

    clients = Clients(7)
    with pytest.raises(NotOpenedError):
        clients.open(prompt=split_view)
    assert "unmask" not in clients.answers
    with pytest.raises(InputError, match="out of turn"):
        clients.parties[0].answer("confirm", Survivors(dealers=list(range(7)), survivors=list(range(7))).encode())


def test_a_holder_that_changes_its_shares_is_outvoted_and_a_dealer_that_cheats_is_named():
    def false_shares(stage, client, sent):
        return Shares(shares=dict.fromkeys(range(7), bytes(32))).encode() if (stage, client) == ("unmask", 0) else sent

    def false_boxes(stage, client, sent):
        if (stage, client) != ("share", 4):
            return sent
        boxes = Boxes.decode(sent).boxes
        return Boxes(
            boxes={c: box if c == 4 else box.model_copy(update={"sealed": b""}) for c, box in boxes.items()}
        ).encode()

    clients = Clients(7)
    assert (clients.open(answer=false_shares).total == clients.sum_of(range(7))).all()
    with pytest.raises(NotOpenedError) as raised:
        Clients(7).open(answer=false_boxes)
    assert raised.value.at_fault == {4}


@pytest.mark.parametrize("stage", STAGES)
def test_an_answer_of_nonsense_counts_as_a_dropout(stage):
    clients = Clients(4)
    total, survivors = clients.open(answer=lambda at, client, sent: b"{" if (at, client) == (stage, 1) else sent)
    assert (total == clients.sum_of(survivors)).all()
    assert (1 in survivors) == (stage in ("confirm", "unmask"))


def test_a_sum_that_a_client_filled_with_random_bits_is_seen_to_be_spoilt():
    clients = Clients(4, size=100)
    junk = np.random.default_rng(0).bytes(400)
    total, _ = clients.open(answer=lambda stage, client, sent: junk if (stage, client) == ("mask", 1) else sent)
    assert masks.dequantised(total, 1.0) is None


def test_shares_are_joined_as_the_library_joins_them():
    secret, holders = masks.new_secret(), [2, 3, 5, 7, 11]
    some = {holder: share for holder, share in masks.split(secret, holders, 3).items() if holder in (3, 7, 11)}
    theirs = [shamirs.share(holders.index(h) + 1, int.from_bytes(x, "little"), masks.PRIME) for h, x in some.items()]
    assert masks.joined(some, holders) == secret == shamirs.interpolate(theirs).to_bytes(32, "little")
    assert masks.joined(dict(list(some.items())[:2]), holders) != secret
