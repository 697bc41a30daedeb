"""A merge turns the clients' parameters and weights into one set of parameters, or one for each client."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, Literal, NamedTuple

from fleetgate.aggregate.budget import EpisodeUse
from fleetgate.core.arrays import Vector
from fleetgate.core.tensors import State, Tensors

# As the dashboard's API gives it.
MergeName = Literal[
    "averaged", "normalised", "distilled", "none", "own", "robust", "masked", "noisy", "heads", "similar"
]
Teacher = tuple[float, Tensors]  # a client's weight, and its upload


class Cohort(NamedTuple):
    """The K clients that uploaded in this round, in the order of their ids."""

    start: Tensors  # the model that the round began with; or the weighted mean of their personal ones
    uploads: Sequence[Tensors]
    weights: Vector  # shape (K,), summing to 1
    gradient_steps: Sequence[int] = ()  # by the config, never by a client's word
    clients: Sequence[int] = ()
    round: int = 0
    trust: Sequence[float] = ()  # under 1 where drift or haste has shrunk an update
    everyone: int = 0  # the run's number of clients
    platforms: Sequence[Sequence[float]] = ()  # of each of those: what sets its vehicle apart, or NaN


class Merged(NamedTuple):
    parameters: Sequence[Tensors]  # one set, or K if the merge is `per_client`
    # For the records: columns with a value for each client, and values for the round.
    client_terms: Mapping[str, Sequence[float]] = {}
    round_terms: Mapping[str, float | None] = {}
    flags: Sequence[str] = ()


# Has the evaluator draw a student towards its teachers. Returns the student, and its KL before and after.
Distill = Callable[[Tensors, Sequence[Teacher]], tuple[Tensors, float, float]]


class Merge(ABC):
    name: ClassVar[MergeName]
    per_client: ClassVar[bool] = False
    personal: ClassVar[bool] = False  # whether each client also has a model of its own, beside the global one

    @abstractmethod
    def __call__(self, cohort: Cohort, state: State, distill: Distill | None = None) -> Merged: ...

    def corrections(self, state: State) -> list[Tensors]:
        """By client id: what each is to add to its parameters over the next round. Most merges send none."""
        return []

    def episodes(self) -> list[EpisodeUse]:
        """What it has the evaluator drive in each round."""
        return []
