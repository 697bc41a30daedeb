"""Ordering a round's episodes by how the two models differ."""

from hypothesis import given
from hypothesis import strategies as st

from fleetgate.replay.stored import pair_row, pair_up
from fleetgate.sim.episode import EpisodeResult


def result(outcome="success", reward=10.0, proximity=False):
    return EpisodeResult("accept/00", 7, outcome, proximity, reward, 100)


def test_safety_comes_before_outcome_and_outcome_before_reward():
    both = [
        (result(), result()),
        (result(reward=11), result()),
        (result(reward=-90), result()),
        (result("collision"), result("offroad", 9)),
        (result(proximity=True), result(reward=50)),
        (result(), result("collision", 8)),
        (result("timeout", 5), result()),
    ]
    pairs = pair_up(*zip(*both, strict=True))
    assert [(pair.episode, pair.differs, pair.reward_gap) for pair in pairs] == [
        (5, "unsafe", 2),
        (4, "unsafe", -40),
        (6, "outcome", -5),
        (3, "outcome", 1),
        (2, "reward", -100),
        (1, "reward", 1),
        (0, "none", 0),
    ]
    assert [pair.candidate.ending() for pair in pairs[:4]] == [
        *("arrived", "arrived, with a near miss", "timed out", "collided")
    ]
    assert (pair_row(pairs[0])["candidate_unsafe"], pair_row(pairs[0])["prev_outcome"]) == (False, "collision")


RESULTS = st.builds(result, st.sampled_from(["success", "collision", "timeout"]), st.integers(-2, 2), st.booleans())


@given(st.lists(st.tuples(RESULTS, RESULTS), min_size=1, max_size=12))
def test_every_episode_is_listed_once_and_neither_model_is_favoured(both):
    new, old = zip(*both, strict=True)
    order = [pair.episode for pair in pair_up(new, old)]
    assert sorted(order) == list(range(len(both)))
    assert order == [pair.episode for pair in pair_up(old, new)]
