"""The episode contract. An episode is a pure function of its scenario, its seed and the actions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fleetgate.core.settings import Settings, key
from fleetgate.policy.model import Noise

if TYPE_CHECKING:
    from fleetgate.policy.actor import Policy

Observation = NDArray[np.float32]
Action = NDArray[np.float32] | NDArray[np.float64]
# A failure is a user's env ending without success. It is no unsafe event.
Outcome = Literal["success", "collision", "offroad", "timeout", "failure"]
# The measure that holds an episode's total, in a task whose cost has no split into collisions and violations.
COST = "cost"
_ACCIDENTS = ("collision", "offroad")


class Step(NamedTuple):
    observation: Observation
    reward: float  # without safety penalties
    proximity: bool  # in a user's task, any cost but a collision
    outcome: Outcome | None  # set on the last step

    @property
    def accident(self) -> bool:
        return self.outcome in _ACCIDENTS

    @property
    def unsafe(self) -> bool:
        return self.accident or self.proximity


class Trace(NamedTuple):
    """Consecutive steps of one episode. Observations and actions are kept only where actions were sampled."""

    observations: NDArray[np.float32]  # one more than there are steps; each is followed by any history
    actions: NDArray[np.float32]  # not clipped
    rewards: NDArray[np.float64]  # without safety penalties
    proximity: NDArray[np.bool_]
    outcome: Outcome | None  # if the last of them ended the episode
    features: NDArray[np.float32] | None = None  # of each observation, from an engine that has them at hand

    @classmethod
    def of(
        cls, steps: Sequence[Step], observations: Sequence[Observation] = (), actions: Sequence[Action] = ()
    ) -> Self:
        rewards, proximity = np.array([s.reward for s in steps], np.float64), np.array([s.proximity for s in steps])
        kept = np.array(observations, np.float32), np.array(actions, np.float32)
        return cls(*kept, rewards, proximity, steps[-1].outcome)

    @property
    def accidents(self) -> NDArray[np.bool_]:
        accidents = np.zeros(len(self.rewards), np.bool_)
        accidents[-1] = self.outcome in _ACCIDENTS
        return accidents

    @property
    def unsafe(self) -> NDArray[np.bool_]:
        return self.accidents | self.proximity

    @property
    def truncated(self) -> bool:
        """Whether the rollout or the horizon cut it off, so that a critic must value what would have followed."""
        return self.outcome in (None, "timeout")


class Episode(ABC):
    observation: Observation
    succeeded = False  # true makes a time-out count as a success, while the learner still sees a time-out
    history: NDArray[np.float32] = np.zeros(0, np.float32)  # of the policy that plays it

    @abstractmethod
    def step(self, action: Action) -> Step:
        """Advance one step. The action is clipped to [-1, 1]."""

    def close(self) -> None:  # noqa: B027
        """For an episode that is dropped before its end. Most have nothing to release."""

    @abstractmethod
    def measures(self) -> dict[str, float]:
        """Whatever else the task records of an episode. A measure that never applied is left out."""

    def play(self, policy: "Policy", limit: int | None = None, noise: Noise | None = None) -> Trace:
        """Go on to the end, or for `limit` steps. Actions are sampled if there is `noise`, from its step on."""
        observations, actions = [self.seen_by(policy)], []
        steps: list[Step] = []
        while len(steps) != limit and not (steps and steps[-1].outcome):
            actions.append(policy.act(observations[-1], noise and Noise(noise.seed, noise.step + len(steps))))
            policy.remember(observations[-1], actions[-1], self.history)
            steps.append(self.step(actions[-1]))
            observations.append(self.seen_by(policy))
        return Trace.of(steps, observations, actions) if noise else Trace.of(steps)

    def seen_by(self, policy: "Policy") -> Observation:
        """The observation, and then the policy's history."""
        if len(self.history) != policy.history_size:
            self.history = np.zeros(policy.history_size, np.float32)
        return np.concatenate([self.observation, self.history]) if policy.history_size else self.observation


class Penalty(Settings):
    """Safety penalties in the PPO-penalty reward. Acceptance and fine-tuning use them in every arm."""

    lambda2: float = key(3.0, "Subtracted on a collision or on leaving the road", ge=0, le=1e6)
    lambda3: float = key(0.5, "Subtracted on each proximity step", ge=0, le=1e6)

    def reward(self, step: Step) -> float:
        return step.reward - self.lambda2 * step.accident - self.lambda3 * step.proximity

    def rewards(self, trace: Trace) -> NDArray[np.float64]:
        return np.asarray(trace.rewards - self.lambda2 * trace.accidents - self.lambda3 * trace.proximity)


NO_PENALTY = Penalty(lambda2=0.0, lambda3=0.0)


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
    def costly(self) -> bool:
        return self.measures.get(COST, 0) > 0

    @property
    def unsafe(self) -> bool:
        """C_ind."""
        return self.outcome in _ACCIDENTS or self.proximity or self.costly


class Counts(NamedTuple):
    episodes: int
    successes: int
    collisions: int  # or episodes with a generic cost: what CR counts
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
        collisions=outcomes.count("collision") + sum(result.costly for result in results),
        offroad=outcomes.count("offroad"),
        near_misses=sum(result.proximity and result.outcome not in _ACCIDENTS for result in results),
    )


def by_scenario(results: Sequence[EpisodeResult]) -> dict[str, list[EpisodeResult]]:
    grouped: dict[str, list[EpisodeResult]] = {}
    for result in results:
        grouped.setdefault(result.scenario, []).append(result)
    return grouped
