"""A request to drive a model on a suite: checking it, loading its models, and reporting the results."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

from fleetgate.core.errors import InputError
from fleetgate.core.pool import WorkerPool
from fleetgate.core.processes import worker_count
from fleetgate.federation.config import RunConfig
from fleetgate.lab.evaluation import OWN, Evaluation
from fleetgate.policy.model import Model
from fleetgate.sim.driving.task import DrivingTask
from fleetgate.sim.episode import EpisodeResult
from fleetgate.store.contents import own_scenario_clients
from fleetgate.workflow import EPISODES, MAX_EPISODES
from fleetgate.workflow import model_sources as sources
from fleetgate.workflow.display import Tally
from fleetgate.workflow.runs import open_run

_ALONE = "each class alone"


class Request(NamedTuple):
    """The options that say which model drives which episodes."""

    source: str
    suite: str
    engine: str | None = None
    episodes: int = EPISODES
    seed: int = 0
    namespace: str = "development"
    round: int | None = None
    client: int | None = None
    overrides: list[str] | None = None
    workers: int | None = None
    trust_code: bool = False


class Prepared:
    """A request that has been checked, with its models loaded. Nothing is driven yet."""

    config: RunConfig
    names: list[str]  # of the sides
    _request: Request
    _against: str | None

    def __init__(self, request: Request, against: str | None = None, alone: Sequence[str] = ()) -> None:
        if not (isinstance(request.episodes, Integral) and 1 <= request.episodes <= MAX_EPISODES):
            raise InputError(
                f"episodes must be a whole number from 1 to {MAX_EPISODES:,}, not {request.episodes!r:.60}"
            )
        source, overrides = request.source, request.overrides or []
        if any(override.partition("=")[0].strip() in ("engine", "accept_engine") for override in overrides):
            raise InputError("that key sets where a run trains; choose where to evaluate with --engine")
        store = open_run(source, trust_code=request.trust_code) if sources.is_run(source) else None
        keys = [f"seed={request.seed}", f"namespace={request.namespace}", *overrides]
        own = request.suite == OWN
        models, self.config = sources.models_and_config(source, request.round, keys, None if own else request.client)
        private = own_scenario_clients(store) if store and (own or request.suite == "clients") else []
        self.plan: Evaluation = Evaluation(self.config, request.engine, request.suite, request.episodes, private)
        if own and not self.plan.by_client:  # a user's task has a suite of that name
            models, _ = sources.models_and_config(source, request.round, keys, request.client)
        self.sides: list[list[Model]] = [models]
        if against:
            self.sides.append(sources.models_against(source, self.plan.task, against))
        self._alone: dict[str, Model] = {}
        if self.plan.by_client:
            asked = zip((source, against or ""), (request.round, None), self.sides, strict=False)
            self.sides = [sources.models_by_client(name, round_, self.plan.task, side) for name, round_, side in asked]
        if alone:
            if against or not self.plan.by_client:
                raise InputError("--alone goes with --suite own, and takes the place of --against")
            self._alone = sources.models_alone(list(alone), self.plan.task)
            if missing := sorted(set(self.plan.classes) - self._alone.keys()):
                raise InputError(f"--alone needs a run for each class, and has none for {' or '.join(missing)}")
            self.sides.append([self._alone[name] for name in self.plan.classes])
        if self.plan.by_client and request.client is not None:
            self.plan.keep_client(request.client)
            self.sides = [[side[request.client]] for side in self.sides]
        for named in filter(None, (source, against, *alone)):
            sources.check_unsealed(named, request.suite, self.plan.suite)
        self._request, self._against = request, _ALONE if alone else against
        self.names = [Path(named).name for named in filter(None, (source, self._against))]

    def check_drawable(self, what: str, *, by_episode: bool = False) -> None:
        """What is drawn `by_episode` may have another model in each."""
        if self.config.task != "driving":
            raise InputError(f"{what} needs a road, and the task {self.config.task} has none")
        if not (by_episode and self.plan.by_client) and any(len({m.sha256 for m in side}) > 1 for side in self.sides):
            raise InputError(f"{what} needs a single model; pick one of the run's with --client")

    @contextmanager
    def driving(self, episodes: int) -> Iterator[tuple[WorkerPool, Callable[[EpisodeResult], None]]]:
        """The workers, and what counts each of that many episodes."""
        own = self.config.own_task
        # A generator that the task's module seeds as it loads would give each worker the same episodes.
        workers = 1 if own and own.seeding == "unrepeatable" else worker_count(self._request.workers)
        with WorkerPool(workers, self.config.operation) as pool, Tally(sys.stderr, "episode", episodes) as tally:
            yield pool, lambda result: tally.add(result.steps)

    def play(self) -> list[list[EpisodeResult]]:
        with self.driving(self.episodes) as (pool, on_episode):
            return self.plan.play(pool, self.sides, on_episode)

    @property
    def episodes(self) -> int:
        return sum(len(self.plan.drivers(side)) for side in self.sides)

    def card(self, results: list[list[EpisodeResult]]) -> dict[str, Any]:
        """What `evaluate --json` prints."""
        card = self.plan.card(self.sides, results, self._against)
        for row in card["classes"] if self._alone else ():
            row["transfer"] = row.pop("change")
        if self.plan.suite.role == "ood-test":
            card["in_distribution"] = self._trained_on()
        return card

    def _trained_on(self) -> list[str] | None:
        """The suite's scenarios that lie inside the range that a run's training drew from. None if that is unknown."""
        then, now = sources.trained_task(self._request.source), self.plan.task
        if not (isinstance(then, DrivingTask) and isinstance(now, DrivingTask)):
            return None
        return [each.name for each in self.plan.suite.scenarios if then.trains_on(now.scenario(each.name))]


def evaluation(request: Request, against: str | None = None) -> dict[str, Any]:
    prepared = Prepared(request, against)
    return prepared.card(prepared.play())


def origin(request: Request) -> dict[str, Any]:
    """Which of a run's models it asks for. The user is told."""
    release = sources.release_of(request.source, request.round, request.client)
    return {"round": release["round"] if release else request.round, "is_release": bool(release)}
