"""The task interface: all that the round loop, the learner and the records know of a problem."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from fleetgate.policy.model import Model
from fleetgate.policy.network import Network
from fleetgate.scenarios.streams import Role, Streams
from fleetgate.sim.episode import Episode, EpisodeKey


class Scenario(NamedTuple):
    name: str
    sha256: str
    difficulty: float
    hard: bool = False  # in the acceptance suite's hard layer


class Suite(NamedTuple):
    role: Role
    scenarios: list[Scenario]

    def episodes(self, streams: Streams, round_: int, each: int) -> list[EpisodeKey]:
        return [
            EpisodeKey(scenario.name, seed)
            for slot, scenario in enumerate(self.scenarios)
            for seed in streams.seeds(self.role, round_, slot, each)
        ]


class Task(ABC):
    """Building a task is cheap and loads no simulator: the aggregator builds one too."""

    name: str
    engine: str
    observation_size: int
    action_size: int
    has_violations: bool  # whether unsafe episodes split into collisions and violations (V)
    generic_cost = False  # whether CR is the share of episodes with any cost
    # Rough figures, for time estimates and for sizing jobs. No result depends on them.
    typical_episode_steps: int
    typical_steps_per_second: float

    @abstractmethod
    def clients(self) -> list[Scenario]:
        """Each client's scenario, in client-id order."""

    @abstractmethod
    def suites(self) -> dict[str, Suite]:
        """Suites by name. A round needs `fit`, `accept` and `ft`."""

    @abstractmethod
    def initial_model(self, hidden: int) -> Model:
        """theta_0, for networks with this many hidden units."""

    def random_model(
        self, hidden: Sequence[int], reward_hidden: Sequence[int], features: bool, history: int = 0
    ) -> Model:
        """ReLU networks of these widths. They read the task's `features` and steps of `history`, if it has any."""
        # A task without a trained theta_0 has a random one, whose scaling and sigma are fitted to it.
        fitted = self.initial_model(1)
        network = Network.relu(self.observation_size, hidden, reward_hidden, self.action_size)
        model = Model.random(self.name, network, fitted.offset, fitted.scale, seed=0)
        return model.with_parameters(model.parameters | {"log_std": fitted.parameters["log_std"]})

    @abstractmethod
    def start(self, key: EpisodeKey) -> Episode:
        """Begin an episode. This may end the one that was running in this process."""

    @abstractmethod
    def manifest(self) -> dict[str, Any]:
        """A JSON description of every scenario."""

    def in_training(self, progress: float) -> Self:
        """As clients train on it, once that share of the run is over."""
        return self

    def client_knobs(self) -> list[tuple[float, ...]]:
        """What sets the clients' scenarios apart, as numbers."""
        return [(scenario.difficulty,) for scenario in self.clients()]

    def platforms(self) -> list[tuple[float, ...]]:
        """Each client's vehicle, as numbers. Empty in a task without vehicles."""
        return []

    def describe(self, key: EpisodeKey) -> dict[str, float]:
        """Telemetry about a client's scenario, given one of its training episodes."""
        return {}
