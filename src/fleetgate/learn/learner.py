"""A learner turns a client's rollouts into parameters. Its state stays on the client, and is saved by round.

The aggregator builds learners too, and loads no Numba. So each imports its compiled code only once it trains.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple, Self

from fleetgate.core.arrays import Vector
from fleetgate.core.tensors import State, Tensors
from fleetgate.learn.experience import Segment
from fleetgate.learn.minibatches import epochs
from fleetgate.learn.settings import PpoSettings
from fleetgate.policy.model import Model
from fleetgate.sim.task import Task

if TYPE_CHECKING:
    from fleetgate.learn.advantages import Batch
    from fleetgate.learn.ppo import Ppo


class Rollout(NamedTuple):
    """One iteration's experience."""

    segments: list[Segment]
    unsafe: list[bool]  # C_ind of each episode that ended in it
    returns: list[float]  # of the same episodes, without safety penalties
    seed: int  # the same for every iteration of a round
    iteration: int
    progress: float  # the share of the run's iterations that came before it
    share_of_run: float  # its own


# Samples a model's policy for exactly that many steps. An unfinished episode goes on in the next call.
Sample = Callable[[Model, int], Rollout]


class Iteration(NamedTuple):
    model: Model
    diagnostics: dict[str, float]  # averaged over the round, and sent as telemetry
    update_seconds: float = 0.0  # for benchmarks; no record holds it


class Learner(ABC):
    @property
    @abstractmethod
    def name(self) -> str:
        """As a config gives it."""

    @property
    @abstractmethod
    def rollout_steps(self) -> int:
        """Of one iteration."""

    @property
    @abstractmethod
    def seconds_per_step(self) -> float:
        """Of learning from one simulator step, on a typical core. It is only for forecasts."""

    @abstractmethod
    def train(self, model: Model, sample: Sample, state: State) -> Iterator[Iteration]:
        """One round: an iteration for as long as it is asked for more. It changes `state` as it goes."""

    def first_model(self, task: Task, hidden: int) -> Model:
        """Where a run starts, unless its config names a model."""
        return task.initial_model(hidden)

    @property
    def frozen(self) -> tuple[str, ...]:
        """The tensors that it never changes."""
        return ()

    def initial_state(self) -> State:
        """Empty if it remembers nothing between rounds."""
        return {}

    def corrected(self, correction: Tensors, iterations: int) -> Self:
        """As it trains in a round for which the server has sent a correction. Most have no use for one."""
        return self

    def going_on(self) -> Self:
        """As it trains in a run that goes on from a trained model."""
        return self

    def joining_state(self) -> State:
        """Of a client that has none to carry on, and starts from a trained model. It has the same keys."""
        return self.initial_state()

    def telemetry(self, state: State) -> dict[str, float]:
        return {}


class MethodLearner(Learner):
    """One that runs on the method's PPO."""

    ppo: PpoSettings

    @property
    def rollout_steps(self) -> int:
        return self.ppo.rollout_steps

    @property
    def seconds_per_step(self) -> float:
        return self.ppo.epochs * {"compiled": 3e-6, "torch": 4e-5}[self.ppo.backend]

    @property
    def frozen(self) -> tuple[str, ...]:
        return () if self.ppo.train_sigma else ("log_std",)


def ppo_iteration(ppo: "Ppo", settings: PpoSettings, rollout: Rollout, batch: "Batch", advantages: Vector) -> Iteration:
    """The epochs of PPO over one rollout."""
    from fleetgate.learn.advantages import explained_variance

    rows = len(batch.actions)
    steps = settings.epochs * rows // settings.minibatch
    order = epochs(rollout.seed, rows, settings.minibatch, steps, first_epoch=rollout.iteration * settings.epochs)
    started = time.perf_counter()
    diagnostics, model = ppo.update(batch, advantages, order), ppo.model()
    seconds = time.perf_counter() - started
    return Iteration(model, diagnostics | {"explained_variance": explained_variance(batch)}, seconds)
