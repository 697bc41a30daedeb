"""Training runs and evaluating models. Each result is kept in the study's folder, so a step resumes by restarting."""

import json
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from fleetgate.federation import jobs
from fleetgate.federation.config import RunConfig
from fleetgate.sim.episode import EpisodeResult
from fleetgate.store.embedded import EmbeddedStore
from fleetgate.study.execution.evaluation import Evaluation, EvaluationResult, load_episodes, save_episodes
from fleetgate.study.execution.executor import Executor, Metered
from fleetgate.study.execution.progress import Progress
from fleetgate.study.execution.training import Run, Training
from fleetgate.study.folder import Study, Workspace
from fleetgate.study.plan.configs import define

T = TypeVar("T")
W = TypeVar("W", bound=Workspace, covariant=True)
_SECONDS_PER_JOB = 1.0
_QUEUED_PER_WORKER = 4


def _shards(evaluation: Evaluation) -> list[list[int]]:
    """Indices of the evaluation's episodes, in jobs of about a second. Each job has one model."""
    task, drivers = evaluation.config.build_task(evaluation.engine), evaluation.model_indices()
    size = math.ceil(_SECONDS_PER_JOB * task.typical_steps_per_second / task.typical_episode_steps)
    by_driver = [[place for place, who in enumerate(drivers) if who == driver] for driver in sorted(set(drivers))]
    return [places[start : start + size] for places in by_driver for start in range(0, len(places), size)]


class Runner(Generic[W]):
    """`what` names a job in the progress display."""

    def __init__(self, study: W, executor: Executor, progress: Progress | None = None) -> None:
        self.study, self.executor, self.progress = study, executor, progress or Progress()

    def train(self, what: str, runs: Sequence[RunConfig | Run], until: int | None = None) -> list[EmbeddedStore]:
        """Each run played to its end and audited, or paused at `until` rounds. A bare config's folder is its id."""
        named = [run if isinstance(run, Run) else Run(define(self.study, run).header.run_id, run) for run in runs]
        return Training(self.study, self.executor, self.progress, until).play_all(what, named)

    def call(self, what: str, function: Callable[..., T], calls: Sequence[tuple[Any, ...]]) -> list[Metered[T]]:
        """A pure, module-level function, on the workers. Nothing is kept."""
        return list(self._map(what, function, calls, len(calls)))

    def evaluate(self, what: str, evaluations: Sequence[Evaluation]) -> list[EvaluationResult]:
        return [load_episodes(self.study, file) for file in self.evaluate_to_files(what, evaluations)]

    def evaluate_to_files(self, what: str, evaluations: Sequence[Evaluation]) -> list[str]:
        salt = json.dumps(self.executor.conditions(), sort_keys=True)
        files = [evaluation.file(salt) for evaluation in evaluations]
        due = {file: (d, _shards(d)) for file, d in zip(files, evaluations, strict=True) if not self.study.has(file)}
        calls = (
            (
                evaluation.config,
                evaluation.models[drivers[shard[0]]],
                [evaluation.keys[place] for place in shard],
                evaluation.engine,
            )
            for evaluation, shards in due.values()
            for drivers in [evaluation.model_indices()]
            for shard in shards
        )
        done = self._map(what, jobs.evaluate, calls, sum(len(shards) for _, shards in due.values()))
        for file, (_, shards) in due.items():
            results: dict[int, EpisodeResult] = {}
            seconds = 0.0
            for shard, part in zip(shards, done, strict=False):
                results |= zip(shard, part.result, strict=True)
                seconds += sum(part.usage.cpu_seconds.values())
            save_episodes(self.study, file, [results[place] for place in sorted(results)], seconds)
        return files

    def _map(
        self, what: str, function: Callable[..., T], calls: Iterable[tuple[Any, ...]], count: int
    ) -> Iterator[Metered[T]]:
        waiting, queued = iter(calls), deque[Future[Metered[T]]]()
        try:
            for done in range(count):
                while len(queued) < _QUEUED_PER_WORKER * self.executor.workers and (call := next(waiting, None)):
                    queued.append(self.executor.submit(function, *call))
                self.progress.update(what, f"job {done + 1} of {count}", done / count)
                yield queued.popleft().result()
        finally:
            for future in queued:
                future.cancel()


StudyRunner = Runner[Study]
