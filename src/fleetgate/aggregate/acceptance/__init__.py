"""A server step tests candidates on fresh episodes, and decides which one the round publishes.

An arm's steps act in turn, each on the decision of the one before. They take models of any kind, so Flower's too.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from fleetgate.aggregate.budget import EpisodeUse
from fleetgate.core.arrays import Vector
from fleetgate.core.tensors import State

M = TypeVar("M")
Label = Literal["ACCEPT", "FALLBACK", "REVERT"]


class Candidate(StrEnum):
    """The models of a round, by their names in the records."""

    PREVIOUS = "prev"  # the one that the round began with
    AGGREGATE = "agg"  # merged by the arm's weights; FedAvg has none, as its weights are the shares
    AVERAGE = "avg"  # merged by the clients' shares of the steps
    FINETUNED = "ft"


class Rollouts(NamedTuple):
    """One model's results. Each has shape (n,), for n episodes that are the same for every candidate."""

    rewards: Vector
    unsafe: Vector  # C_ind, 0 or 1
    hard: NDArray[np.bool_]


class Condition(NamedTuple):
    """One test, of the per-episode differences: candidate minus previous."""

    episodes: int
    mean: float
    se: float
    bound: float
    margin: float
    passed: bool


class Verdict(NamedTuple):
    conditions: dict[str, Condition]

    @property
    def failed(self) -> list[str]:
        return [name for name, condition in self.conditions.items() if not condition.passed]

    @property
    def passed(self) -> bool:
        return not self.failed


@dataclass(frozen=True)
class Decision(Generic[M]):
    models: Mapping[Candidate, M]
    published: Candidate
    collapsed: bool = False  # the weights collapsed, so the aggregate cannot be published
    label: Label | None = None  # None until something is tested
    flags: Sequence[str] = ()
    verdicts: Mapping[Candidate, Verdict] = field(default_factory=dict)
    baseline: Rollouts | None = None  # the previous model's episodes

    @classmethod
    def untested(cls, models: Mapping[Candidate, M], collapsed: bool) -> "Decision[M]":
        """To publish the arm's own candidate."""
        return cls(models, Candidate.AGGREGATE if Candidate.AGGREGATE in models else Candidate.AVERAGE, collapsed)

    @property
    def model(self) -> M:
        return self.models[self.published]


class Evaluation(Protocol[M]):
    """One round's episodes. `purpose` is what the records file them under."""

    @property
    def r_scale(self) -> float:
        """The size of a typical return."""

    def roll_out(self, purpose: str, model: M) -> Rollouts: ...

    def sham(self, purpose: str, model: M) -> None:
        """Drive the test's episodes to no effect, so that arms with fewer candidates spend the same budget."""

    def finetune(self, purpose: str, model: M) -> M | None:
        """None if it diverges."""


class ServerStep(Protocol):
    def __call__(self, decision: Decision[M], evaluation: Evaluation[M], state: State) -> Decision[M]: ...

    def episodes(self) -> list[EpisodeUse]:
        """What it has the evaluator drive in each round."""
