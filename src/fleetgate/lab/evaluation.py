"""Measuring a model on a suite, alone or beside another.

A side is a list of models: one, or each of R1's learners. On the suite `own` it has one for each client, which drives
only that client's scenario.
"""

from collections.abc import Callable, Collection, Iterator
from itertools import cycle, groupby
from operator import itemgetter
from statistics import fmean
from typing import Any

from fleetgate.core.errors import InputError, unknown
from fleetgate.core.pool import WorkerPool
from fleetgate.federation.config import RunConfig
from fleetgate.federation.evaluator import PoolEvaluator
from fleetgate.federation.report_card import alike, paired_differences, report_card
from fleetgate.federation.server.state import ClientModels
from fleetgate.lab.fleet_rates import class_rates, worst_client
from fleetgate.policy.model import Model
from fleetgate.report.wording import RATES
from fleetgate.scenarios.streams import MAX_ROUNDS
from fleetgate.sim.driving.task import DrivingTask
from fleetgate.sim.episode import EpisodeResult, count
from fleetgate.sim.own.task import OwnTask
from fleetgate.sim.task import Suite

OWN = "own"
_PRIVATE = "its site has a scenario of its own, which the server does not know"


class Evaluation:
    """`private` are the clients with a scenario of their own, which the suites `clients` and `own` leave out."""

    def __init__(
        self, config: RunConfig, engine: str | None, suite: str, episodes: int, private: Collection[int] = ()
    ) -> None:
        if config.own_task and engine:
            raise InputError(f"--engine picks driving's simulator, and the task {config.task} has only its own env")
        self._config, self.engine, self._name, self._private = config, engine or config.test_engine, suite, private
        self.task = config.build_task(self.engine)
        known = {client: scenario for client, scenario in enumerate(self.task.clients()) if client not in private}
        if not known:
            raise InputError(f"the suite `{suite}` cannot be driven here: for every client, {_PRIVATE}")
        of_clients = dict.fromkeys(("clients", OWN), Suite("validation", list(known.values())))
        suites = of_clients | self.task.suites() | {"clients": of_clients["clients"]}  # a user's task may have an `own`
        if suite not in suites:
            raise unknown("suite", suite, suites)
        self.suite = suites[suite]
        # On the streams that rounds use, take a round that no run reaches: those episodes are fresh.
        spare_round = MAX_ROUNDS - 1 if self.suite.role in ("fit", "accept", "ft", "distill") else 0
        self.episodes = self.suite.episodes(config.streams, spare_round, episodes)
        # Each episode's client, where it has one.
        self.owners = [c for c in known for _ in range(episodes)] if self.suite is of_clients[OWN] else []
        self.by_client = bool(self.owners) and suite == OWN
        self.classes = [car.vehicle_class for car in self.task.cars()] if isinstance(self.task, DrivingTask) else []

    def keep_client(self, client: int) -> None:
        """With the episodes that it has among all. A side is then that client's model alone."""
        if client not in self.owners:
            why = _PRIVATE if client in self._private else f"there are {len(self.task.clients())}, counted from 0"
            raise InputError(f"client {client} cannot be driven: {why}")
        self.episodes = [key for key, owner in zip(self.episodes, self.owners, strict=True) if owner == client]
        self.suite = self.suite._replace(scenarios=[self.task.clients()[client]])
        self.owners, self.by_client = [client] * len(self.episodes), False

    def drivers(self, side: list[Model]) -> list[Model]:
        """Of each of its results."""
        return [side[c] for c in self.owners] if self.by_client else [model for model in side for _ in self.episodes]

    def _learners(self, side: list[Model]) -> int:
        """How often it drives each episode."""
        return 1 if self.by_client else len(side)

    def keep_only(self, number: int) -> None:
        if not 0 <= number < len(self.episodes):
            raise InputError(f"there is no episode {number}: these options give {len(self.episodes)}, counted from 0")
        self.episodes = [self.episodes[number]]
        self.owners = self.owners[number : number + 1]

    def _knobs(self, scenario: str) -> dict[str, Any]:
        return {"knobs": self.task.scenario(scenario).definition()} if isinstance(self.task, DrivingTask) else {}

    def rows(self, sides: list[list[Model]], results: list[list[EpisodeResult]]) -> list[dict[str, Any]]:
        """One for each episode and model. Those that drove the same episode have the same number."""
        each, rows = len(self.episodes), []
        for models, own in zip(sides, results, strict=True):
            for place, (result, model) in enumerate(zip(own, self.drivers(models), strict=True)):
                about = {"episode": place % each, "model_sha256": model.sha256, "engine": self.task.engine}
                outcome = {name: value for name, value in vars(result).items() if name != "measures"}
                knobs = self._knobs(result.scenario).get("knobs", {})
                rows.append(about | outcome | {"unsafe": result.unsafe} | knobs | result.measures)
        return rows

    def play(
        self, pool: WorkerPool, sides: list[list[Model]], on_episode: Callable[[EpisodeResult], None]
    ) -> list[list[EpisodeResult]]:
        """Each side's results."""
        evaluator = PoolEvaluator(self._config, pool)

        def driven(side: list[Model]) -> Iterator[EpisodeResult]:
            for model, own in groupby(zip(self.drivers(side), cycle(self.episodes)), itemgetter(0)):
                yield from evaluator.evaluate(model, [key for _, key in own], self.engine, on_episode)

        return [list(driven(side)) for side in sides]

    def card(self, sides: list[list[Model]], results: list[list[EpisodeResult]], against: str | None) -> dict[str, Any]:
        """What `evaluate --json` prints. `against` names the second side, if there is one."""
        config, task = self._config, self.task
        copies, learners = [], list(map(self._learners, sides))
        if isinstance(task, OwnTask):
            # Equal results alone prove nothing: a good policy may earn the same in every episode.
            equal = [alike(played, self._learners(side)) for played, side in zip(results, sides, strict=True)]
            copies = [name for name in sorted(set.intersection(*equal)) if task.gives_copies(name)]
        card: dict[str, Any] = {"suite": self._name, "engine": task.engine}
        card |= {"namespace": config.namespace, "seed": config.seed} | self._side(sides[0], results[0], copies)
        card["reward_includes_penalties"] = config.penalty.model_dump(
            exclude={"lambda2"} if task.generic_cost else None
        )
        if copies:
            card["copies"] = copies
        if self._private:
            card["left_out"] = [{"client_id": id_, **dict.fromkeys(RATES), "reason": _PRIVATE} for id_ in self._private]
        if against:
            card["against"] = {"source": against} | self._side(sides[1], results[1], copies)
            card["change"] = paired_differences(results[0], results[1], (learners[0], learners[1]), copies)
        if self.owners and max(learners) == 1:
            card["worst_client"] = worst_client(self.owners, results[0])
            if self.classes:
                card["classes"] = class_rates(self.owners, self.classes, results)
        lacking = {"or", "v_prox"} if config.own_task else set()
        if task.generic_cost:
            lacking.add("v")
        return dict(_without(lacking, card))

    def _side(self, models: list[Model], results: list[EpisodeResult], copies: list[str]) -> dict[str, Any]:
        """Of several learners it has the mean of their results, and each one's."""
        card, each = report_card(results, self.suite, self._learners(models), copies), len(results) // len(models)
        card["scenarios"] = [row | self._knobs(row["scenario"]) for row in card["scenarios"]]
        if isinstance(self.task, DrivingTask):
            times = [result.measures["time_to_goal"] for result in results if result.outcome == "success"]
            card["seconds_to_goal"] = fmean(times) if times else None
        hashes = [model.sha256 for model in models]
        if self.by_client:
            card["client_models"] = hashes
        if self._learners(models) == 1:
            return {"model_sha256": hashes[0] if len(set(hashes)) == 1 else ClientModels(models).sha256} | card
        learners = [
            {"client_id": id_, "model_sha256": model.sha256} | count(results[id_ * each : (id_ + 1) * each]).rates()
            for id_, model in enumerate(models)
        ]
        return {"model_sha256": ClientModels(models).sha256} | card | {"learners": learners}


def _without(keys: set[str], data: Any) -> Any:
    """At any depth."""
    if isinstance(data, list):
        return [_without(keys, item) for item in data]
    if isinstance(data, dict):
        return {key: _without(keys, value) for key, value in data.items() if key not in keys}
    return data
