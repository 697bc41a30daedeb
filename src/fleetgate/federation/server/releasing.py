"""A round's release test: driving its models, and what it leaves for the records."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fleetgate.aggregate import release
from fleetgate.aggregate.release.comparison import RATES, Comparison, Results
from fleetgate.federation.server.episodes import ServerEpisodes
from fleetgate.federation.server.state import Anchor, ClientModels
from fleetgate.policy.model import Model
from fleetgate.sim.episode import EpisodeKey, EpisodeResult, count
from fleetgate.store.records import CANDIDATE, Row, anchor_name


@dataclass(frozen=True)
class ReleaseTest:
    candidate: Model | ClientModels
    anchors: Sequence[Anchor]
    comparisons: list[Comparison]
    level: float

    @property
    def outcome(self) -> release.Outcome:
        return release.outcome(self.comparisons)

    def models(self) -> dict[str, Model | ClientModels]:
        """By the purpose of their episodes."""
        return {CANDIDATE: self.candidate} | {anchor_name(place): each.model for place, each in enumerate(self.anchors)}

    def evidence(self) -> Row:
        pairs = zip(self.anchors, self.comparisons, strict=True)
        rows = [anchor.origin() | comparison_row(each) for anchor, each in pairs]
        return {"outcome": self.outcome, "error_level": self.level, "comparisons": rows}


def comparison_row(comparison: Comparison) -> Row:
    return comparison._asdict() | {"changes": {name: x._asdict() for name, x in comparison.changes.items()}}


def learner_of(seed: int, learners: int) -> int:
    """Where each client has a model of its own, a draw says which one drives an episode. So their mean is tested."""
    return int.from_bytes(hashlib.sha256(str(seed).encode()).digest()[:8], "big") % learners


def as_results(episodes: Sequence[EpisodeResult]) -> Results:
    rates = [count([episode]).rates() for episode in episodes]
    events = {name: np.array([each[name] for each in rates]) for name in RATES}
    return events | {"reward": np.array([episode.reward for episode in episodes])}


def judge(server: ServerEpisodes, candidate: Model | ClientModels, anchors: Sequence[Anchor]) -> ReleaseTest:
    config = server.config
    scenarios = config.build_task().suites()["accept"].scenarios
    seeds = [config.release_seeds(server.round, slot) for slot in range(len(scenarios))]

    def drive(place: int | None, each: int) -> Results:
        purpose, model = (CANDIDATE, candidate) if place is None else (anchor_name(place), anchors[place].model)
        learners = model if isinstance(model, ClientModels) else [model]
        before = server.results.get(purpose, [])
        turns = range(len(before) // len(scenarios), each)
        keys = [EpisodeKey(s.name, own[turn]) for turn in turns for s, own in zip(scenarios, seeds, strict=True)]
        shares: dict[int, list[EpisodeKey]] = {}
        for key in keys:
            shares.setdefault(learner_of(key.seed, len(learners)), []).append(key)
        driven = {
            key: result
            for learner, share in shares.items()
            for key, result in zip(share, server.for_release(purpose, learners[learner], share), strict=True)
        }
        server.results[purpose] = before + [driven[key] for key in keys]
        return as_results(server.results[purpose])

    level = release.error_level(config.rounds, config.release)
    comparisons = release.release_test(drive, len(anchors), len(scenarios), level, config.release)
    return ReleaseTest(candidate, anchors, comparisons, level)
