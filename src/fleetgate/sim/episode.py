"""The episode contract. An episode is a pure function of its scenario, its seed and the actions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fleetgate.settings import Settings, key

Observation = NDArray[np.float32]
Action = NDArray[np.float32] | NDArray[np.float64]
Outcome = Literal["success", "collision", "offroad", "timeout"]
_ACCIDENTS = ("collision", "offroad")


class Step(NamedTuple):
    observation: Observation
    reward: float  # without safety penalties
    proximity: bool
    outcome: Outcome | None  # set on the last step

    @property
    def accident(self) -> bool:
        return self.outcome in _ACCIDENTS

    @property
    def unsafe(self) -> bool:
        return self.accident or self.proximity


class Episode(Protocol):
    observation: Observation

    def step(self, action: Action) -> Step:
        """Advance one step. The action is clipped to [-1, 1]."""

    def measures(self) -> dict[str, float]:
        """Whatever else the task records of an episode. A measure that never applied is left out."""


class Penalty(Settings):
    """Safety penalties in the PPO-penalty reward. Acceptance and fine-tuning use them in every arm."""

    lambda2: float = key(3.0, "Subtracted on a collision or on leaving the road", ge=0, le=1e6)
    lambda3: float = key(0.5, "Subtracted on each proximity step", ge=0, le=1e6)

    def reward(self, step: Step) -> float:
        return step.reward - self.lambda2 * step.accident - self.lambda3 * step.proximity


class EpisodeKey(NamedTuple):
    scenario: str
    seed: int


@dataclass(frozen=True)
class EpisodeResult:
    scenario: str
    seed: int
    outcome: Outcome
    proximity: bool  # on any step
    reward: float  # the undiscounted PPO-penalty return
    steps: int
    measures: dict[str, float] = field(default_factory=dict)

    @property
    def unsafe(self) -> bool:
        """C_ind."""
        return self.outcome in _ACCIDENTS or self.proximity


class Counts(NamedTuple):
    episodes: int
    successes: int
    collisions: int
    offroad: int
    near_misses: int  # proximity, with neither of the two above

    @property
    def violations(self) -> int:
        return self.offroad + self.near_misses

    def rates(self) -> dict[str, float]:
        counts = {
            "sr": self.successes,
            "cr": self.collisions,
            "or": self.offroad,
            "v_prox": self.near_misses,
            "v": self.violations,
            "c_ind": self.collisions + self.violations,
        }
        return {name: count / self.episodes for name, count in counts.items()}


def count(results: Sequence[EpisodeResult]) -> Counts:
    outcomes = [result.outcome for result in results]
    return Counts(
        episodes=len(results),
        successes=outcomes.count("success"),
        collisions=outcomes.count("collision"),
        offroad=outcomes.count("offroad"),
        near_misses=sum(result.proximity and result.outcome not in _ACCIDENTS for result in results),
    )


def by_scenario(results: Sequence[EpisodeResult]) -> dict[str, list[EpisodeResult]]:
    grouped: dict[str, list[EpisodeResult]] = {}
    for result in results:
        grouped.setdefault(result.scenario, []).append(result)
    return grouped
