"""Driving: a server is a region with a scenario of its own, and its devices are vehicles.

Compiled code is imported where it is used, so that only workers load it.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from statistics import pstdev
from typing import Any

import numpy as np

from fleetgate.core.arrays import Array, Vector
from fleetgate.core.tensors import State
from fleetgate.core.worker import report_life, report_steps
from fleetgate.learn.experience import Segment
from fleetgate.learn.fleet.learner import FleetPpo, next_multiplier
from fleetgate.learn.learner import Learner
from fleetgate.learn.ppo_penalty import PpoPenalty
from fleetgate.peer.config import PeerConfig
from fleetgate.peer.task import Indices, PeerTask, Probe, Tested, Trained
from fleetgate.policy.model import Model, Parameters, read_model
from fleetgate.scenarios.streams import Role, Streams
from fleetgate.sim.driving.task import THETA_0, DrivingTask
from fleetgate.sim.episode import EpisodeKey, count
from fleetgate.sim.rollout import run_episode


class Driving(PeerTask):
    def __init__(self, config: PeerConfig) -> None:
        super().__init__(config)
        self._task = DrivingTask(config.driving, config.servers, config.engine)
        self._regions, self._streams = self._task.clients(), Streams(config.namespace, config.seed)
        self.frozen = self._learner(1).frozen

    @abstractmethod
    def _learner(self, vehicles: int) -> Learner:
        """With a rollout of that many vehicles' steps."""

    @abstractmethod
    def _returns(self, rollout: Sequence[Segment], model: Model) -> tuple[Array, Vector]:
        """Each step's scaled inputs, and its whole return.

        The learner's own targets lean on this server's critic, and would understate its error.
        """

    def _late_state(self, progress: float) -> State | None:
        """Of a learner that has none once that share of the run is over, as after the loss of its folder."""
        return None

    @cached_property
    def _first(self) -> Model:
        return self._learner(1).first_model(self._task, hidden=1)  # a width for tasks that have no theta_0

    def manifest(self) -> dict[str, Any]:
        servers = [{"scenario": region.name, "d": region.difficulty} for region in self._regions]
        spread = {"difficulty_sd": pstdev(region.difficulty for region in self._regions)}
        return self._task.manifest() | {"servers": servers, "heterogeneity": spread}

    def initial(self) -> Parameters:
        return self._first.parameters

    def train(self, parameters: Parameters, server: int, round_: int, devices: Indices, state: State | None) -> Trained:
        from fleetgate.learn.local import train_locally

        config, start = self.config, self._first.with_parameters(parameters)
        if not len(devices):
            return Trained(
                parameters, 0, Probe(np.zeros((0, start.network.input_size), np.float32), np.zeros(0)), state
            )
        trained = train_locally(
            self._task.in_training(round_ / config.rounds),
            start,
            self._regions[server].name,
            self._streams.seeds("train", round_, server),
            self._learner(len(devices)),
            iterations=config.iterations,
            round_=round_,
            rounds=config.rounds,
            state=state or self._late_state(round_ / config.rounds),
            on_steps=report_steps,
        )
        probe = self.probe(*self._returns(trained.last_rollout, start), server, round_)
        return Trained(trained.model.parameters, int(trained.telemetry["train_steps"]), probe, trained.state)

    def losses(self, parameters: Parameters, probe: Probe) -> Vector:
        values = self._first.network.forward("reward_critic", parameters, probe.inputs)[:, 0]
        return np.asarray((values - probe.targets) ** 2)

    def performance(self, parameters: Parameters, server: int, round_: int) -> float:
        model = self._first.with_parameters(parameters)
        return self._drive(model, "local-score", round_, [server], self.config.score_episodes).performance

    def test(self, parameters: Parameters) -> Tested:
        return self._held_out(self._first.with_parameters(parameters))

    def baseline(self) -> Tested:
        """theta_0's. Random weights would be no bar, since such a car hardly moves."""
        return self._held_out(read_model(THETA_0))

    def file(self, parameters: Parameters) -> bytes:
        return self._first.with_parameters(parameters).blob

    def _held_out(self, model: Model) -> Tested:
        return self._drive(model, "validation", 0, range(self.config.servers), self.config.test_episodes)

    def _drive(self, model: Model, role: Role, round_: int, regions: Iterable[int], each: int) -> Tested:
        from fleetgate.policy.actor import Policy

        policy, results = Policy.of(model), []
        for region in regions:
            for seed in self._streams.seeds(role, round_, region, each):
                key = EpisodeKey(self._regions[region].name, seed)
                results.append(run_episode(self._task, policy, key, self.config.penalty))
                report_life()
        rates = count(results).rates()
        return Tested(rates["sr"], rates["c_ind"])


class _WithFleet(Driving):
    def _learner(self, vehicles: int) -> Learner:
        fleet = self.config.fleet
        return FleetPpo(fleet.model_copy(update={"rollout_steps": vehicles * fleet.rollout_steps}))

    def _late_state(self, progress: float) -> State:
        """With the price that an unsafe region has by then. From the least it would never catch up."""
        state = self._learner(1).initial_state()
        unsafe = state | {"episodes": 1, "unsafe": 1.0}
        return state | {"multiplier": next_multiplier(unsafe, progress, self.config.fleet)}

    def _returns(self, rollout: Sequence[Segment], model: Model) -> tuple[Array, Vector]:
        from fleetgate.learn.fleet.batch import whole_returns

        return whole_returns(rollout, model, self.config.fleet.gamma)


class _WithPpoPenalty(Driving):
    def _learner(self, vehicles: int) -> Learner:
        ppo = self.config.ppo
        return PpoPenalty(ppo.model_copy(update={"rollout_steps": vehicles * ppo.rollout_steps}), self.config.penalty)

    def _returns(self, rollout: Sequence[Segment], model: Model) -> tuple[Array, Vector]:
        from fleetgate.learn.advantages import make_batch

        batch = make_batch(rollout, model, self.config.penalty, self.config.ppo.model_copy(update={"gae_lambda": 1.0}))
        return model.inputs(batch.observations), batch.reward_targets


BY_LEARNER: dict[str, type[Driving]] = {"fleet": _WithFleet, "ppo-penalty": _WithPpoPenalty}
