"""One round's calls on the evaluator, with every episode kept for the records."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fleetgate.aggregate.acceptance import Rollouts
from fleetgate.aggregate.merge import Teacher
from fleetgate.core.errors import RunFailedError
from fleetgate.core.tensors import Tensors, first_non_finite
from fleetgate.federation.config import RunConfig
from fleetgate.federation.interfaces import Evaluator, PeerAwayError
from fleetgate.federation.progress import Progress
from fleetgate.federation.server.state import ServerState
from fleetgate.policy.model import Model
from fleetgate.sim.episode import EpisodeKey, EpisodeResult
from fleetgate.sim.task import Suite
from fleetgate.store.lifecycle import HaltedError


@dataclass
class ServerEpisodes:
    """It is the server steps' `Evaluation`, and the merge's `Distill`."""

    config: RunConfig
    evaluator: Evaluator
    progress: Progress
    round: int
    state: ServerState
    results: dict[str, list[EpisodeResult]] = field(default_factory=dict)  # by purpose

    @property
    def r_scale(self) -> float:
        return self.state.r_scale

    def fit_grid(self) -> list[EpisodeResult]:
        episodes = self._episodes("fit", self.config.scoring.episodes)
        return self._evaluate("fit", "fit", self.state.start, episodes, self.config.engine)

    def roll_out(self, purpose: str, model: Model) -> Rollouts:
        results = self._evaluate("accept", purpose, model, self._test_episodes, self.config.acceptance_engine)
        hard = {scenario.name for scenario in self._suite("accept").scenarios if scenario.hard}
        return Rollouts(
            rewards=np.array([result.reward for result in results]),
            unsafe=np.array([float(result.unsafe) for result in results]),
            hard=np.array([result.scenario in hard for result in results]),
        )

    def for_release(self, purpose: str, model: Model, episodes: Sequence[EpisodeKey]) -> list[EpisodeResult]:
        return self._evaluate("release", purpose, model, episodes, self.config.acceptance_engine)

    def for_claim(self, upload: Model, episodes: Sequence[EpisodeKey]) -> list[EpisodeResult]:
        """Only their counts are kept, in the client's row."""
        return self.evaluator.evaluate(upload, episodes, self.config.engine, lambda _: None)

    def may_be_the_tasks_fault(self, error: Exception) -> bool:
        """A user's scenario may need what only its site has, or break on a bad upload."""
        return bool(self.config.own_task) and not isinstance(error, PeerAwayError | HaltedError)

    def sham(self, purpose: str, model: Model) -> None:
        self.roll_out(purpose, model)

    def finetune(self, purpose: str, model: Model) -> Model | None:
        self.progress.begin(self.round, "finetune")
        episodes = self._episodes("ft", self.config.finetune.episodes)
        tuned, results = self.evaluator.finetune(model, episodes)
        for result in self._keep(purpose, episodes, results):
            self.progress.episode(result)
        return None if first_non_finite(tuned.parameters) else tuned

    def distill(self, student: Tensors, teachers: Sequence[Teacher]) -> tuple[Tensors, float, float]:
        self.progress.begin(self.round, "distill")
        episodes = self._episodes("distill", self.config.distill.episodes)
        distilled, results = self.evaluator.distill(self.state.start.with_parameters(student), teachers, episodes)
        for result in self._keep("distill", episodes, results):
            self.progress.episode(result)
        return distilled.model.parameters, distilled.kl_before, distilled.kl_after

    def _suite(self, name: str) -> Suite:
        return self.config.build_task().suites()[name]

    def _episodes(self, suite: str, each: int) -> list[EpisodeKey]:
        return self._suite(suite).episodes(self.config.streams, self.round, each)

    @cached_property
    def _test_episodes(self) -> list[EpisodeKey]:
        return self._episodes("accept", self.config.acceptance.n_eval // len(self._suite("accept").scenarios))

    def _evaluate(
        self, stage: str, purpose: str, model: Model, episodes: Sequence[EpisodeKey], engine: str
    ) -> list[EpisodeResult]:
        self.progress.begin(self.round, stage, engine, purpose)
        return self._keep(purpose, episodes, self.evaluator.evaluate(model, episodes, engine, self.progress.episode))

    def _keep(self, purpose: str, asked: Sequence[EpisodeKey], results: list[EpisodeResult]) -> list[EpisodeResult]:
        # PASS pairs episodes by position.
        if [(result.scenario, result.seed) for result in results] != list(asked):
            raise RunFailedError(f"the evaluator returned other {purpose} episodes than it was asked for")
        self.results[str(purpose)] = results
        return results
