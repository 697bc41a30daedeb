"""`evaluate` and `failures`: the commands that drive a model on a suite."""

import glob
import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from fleetgate.cli.options import REPORTS, Json, Learner, Overrides, Round, TrustCode, Workers, worker_count
from fleetgate.core import terminal
from fleetgate.core.errors import InputError
from fleetgate.lab.text import evaluation_blocks
from fleetgate.report.terminal import print_result

if TYPE_CHECKING:
    from collections.abc import Callable

    from fleetgate.core.pool import WorkerPool
    from fleetgate.policy.model import Model
    from fleetgate.sim.episode import EpisodeResult

EPISODES = 10
_REPLAYS = "replays"
_ALONE = "each class alone"


def complete_models(incomplete: str) -> list[str]:
    from fleetgate.cli.model_sources import NAMES

    return names_and_paths(NAMES, incomplete)


def names_and_paths(names: Iterable[str], incomplete: str) -> list[str]:
    """A shell offers paths by itself only when it is offered nothing."""
    offered = [name for name in names if name.startswith(incomplete)]
    return offered and offered + sorted(glob.glob(f"{incomplete}*"))  # noqa: PTH207 (Path.glob would add hidden files)


Source = Annotated[
    str,
    typer.Argument(
        metavar="RUN_OR_MODEL",
        help="A run's release, a model file, `pretrained` (the shipped driver), `theta_0` (the method's start), "
        "or `initial` (theta_0, or the starting model of the arm or task that you set).",
        autocompletion=complete_models,
    ),
]
SuiteName = Annotated[
    str,
    typer.Option(
        help="train, clients, own (each client with its own model), validation, id, mild, moderate, severe, ..."
    ),
]
Engine = Annotated[
    str | None, typer.Option(help="metadrive or twin.", show_default="the run's test_engine, else metadrive")
]
Episodes = Annotated[int, typer.Option(min=1, max=100_000, help="Episodes of each scenario.")]
Seed = Annotated[int, typer.Option(min=0, help="Picks the episodes.")]
Namespace = Annotated[str, typer.Option(help="Whose seeds and maps; `main` has the final tests'.")]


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

    def __init__(self, request: Request, against: str | None = None, alone: Sequence[str] = ()) -> None:
        from fleetgate.cli import model_sources as sources
        from fleetgate.cli.runs import open_run
        from fleetgate.lab.evaluation import OWN, Evaluation
        from fleetgate.store.contents import own_scenario_clients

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
    def driving(self, episodes: int) -> Iterator[tuple["WorkerPool", "Callable[[EpisodeResult], None]"]]:
        """The workers, and what counts each of that many episodes."""
        from fleetgate.cli.display import Tally
        from fleetgate.core.pool import WorkerPool

        own = self.config.own_task
        # A generator that the task's module seeds as it loads would give each worker the same episodes.
        workers = 1 if own and own.seeding == "unrepeatable" else worker_count(self._request.workers)
        with WorkerPool(workers, self.config.operation) as pool, Tally(sys.stderr, "episode", episodes) as tally:
            yield pool, lambda result: tally.add(result.steps)

    @property
    def episodes(self) -> int:
        return sum(len(self.plan.drivers(side)) for side in self.sides)

    def card(self, results: list[list["EpisodeResult"]]) -> dict[str, Any]:
        """What `evaluate --json` prints."""
        card = self.plan.card(self.sides, results, self._against)
        for row in card["classes"] if self._alone else ():
            row["transfer"] = row.pop("change")
        if self.plan.suite.role == "ood-test":
            card["in_distribution"] = self._trained_on()
        return card

    def _trained_on(self) -> list[str] | None:
        """The suite's scenarios that lie inside the range that a run's training drew from. None if that is unknown."""
        from fleetgate.cli.model_sources import trained_task
        from fleetgate.sim.driving.task import DrivingTask

        then, now = trained_task(self._request.source), self.plan.task
        if not (isinstance(then, DrivingTask) and isinstance(now, DrivingTask)):
            return None
        return [each.name for each in self.plan.suite.scenarios if then.trains_on(now.scenario(each.name))]


def evaluation(request: Request, against: str | None = None) -> dict[str, Any]:
    prepared = Prepared(request, against)
    with prepared.driving(prepared.episodes) as (pool, on_episode):
        return prepared.card(prepared.plan.play(pool, prepared.sides, on_episode))


def _origin(request: Request) -> dict[str, Any]:
    from fleetgate.cli.model_sources import release_of

    release = release_of(request.source, request.round, request.client)
    return {"round": release["round"] if release else request.round, "is_release": bool(release)}


def evaluate(
    source: Source,
    suite: SuiteName = "train",
    engine: Engine = None,
    episodes: Episodes = EPISODES,
    seed: Seed = 0,
    namespace: Namespace = "development",
    against: Annotated[
        str | None,
        typer.Option(
            metavar="RUN_OR_MODEL",
            help="Drive this one too, and show the two side by side. `initial` is the model that the run began with.",
            autocompletion=complete_models,
        ),
    ] = None,
    alone: Annotated[
        list[str] | None,
        typer.Option(metavar="RUN", help="A run of one class of vehicle, to measure transfer against. Repeatable."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a row for each episode, as .csv, .jsonl or .parquet.")
    ] = None,
    replay: Annotated[
        int | None, typer.Option(metavar="N", help="Only draw the episode that has this number in --out or `failures`.")
    ] = None,
    gif: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Where to draw it. Without --replay: the widest gap in reward to --against."),
    ] = None,
    round_: Round = None,
    client: Learner = None,
    overrides: Overrides = None,
    workers: Workers = None,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Measure a model on a suite of scenarios, with mean actions. Each of R1's learners drives it all."""
    from fleetgate.cli.model_sources import release_of
    from fleetgate.core.files import check_writable, write_atomic
    from fleetgate.replay import jobs
    from fleetgate.store import tables

    request = Request(source, suite, engine, episodes, seed, namespace, round_, client, overrides, workers, trust_code)
    prepared, encode = Prepared(request, against, alone or ()), out and tables.encoder_for(out)
    if replay is not None:
        if out or as_json:
            raise InputError("--replay drives one episode, so it does not go with --out or --json")
        prepared.plan.keep_only(replay)
        gif = gif or Path(f"episode-{replay}.gif")
    if gif:
        prepared.check_drawable("a GIF", by_episode=True)
        if replay is None and not against:
            raise InputError("--gif needs an episode to draw: give --replay N, or --against for the widest gap")
        if gif.suffix.lower() != ".gif":
            raise InputError(f"the name of the file {gif} must end in .gif")
    for path in filter(None, (out, gif)):
        check_writable(path)
    origin = _origin(request)
    if against:
        release_of(against)
    with prepared.driving(prepared.episodes) as (pool, on_episode):
        results = prepared.plan.play(pool, prepared.sides, on_episode)
        if out and encode:
            write_atomic(out, encode(*tables.table((), prepared.plan.rows(prepared.sides, results), sort=False)))
        if gif:
            gaps = [abs(each[0].reward - each[-1].reward) for each in zip(*results, strict=True)]
            place, words = gaps.index(max(gaps)), f"Of {len(gaps)} episodes, the one in which their rewards differ most"
            sides = zip(prepared.names, prepared.sides, results, strict=True)
            driven = [
                jobs.Driven(name, prepared.plan.drivers(models)[place], own[place]) for name, models, own in sides
            ]
            drawn = (place, driven, words) if replay is None else (replay, driven, "")
            write_atomic(
                gif, pool.submit(jobs.episode_as_gif, prepared.config, prepared.plan.task.engine, *drawn).result()
            )
    if replay is None:
        print_result(prepared.card(results) | origin, as_json, evaluation_blocks)
    else:
        terminal.out(f"Wrote {gif}")


def failures(
    source: Source,
    suite: SuiteName = "train",
    engine: Engine = None,
    episodes: Episodes = EPISODES,
    seed: Seed = 0,
    namespace: Namespace = "development",
    search: Annotated[
        bool, typer.Option("--search", help="Also look for the knobs at which it is worst. It takes a few minutes.")
    ] = False,
    replays: Annotated[int, typer.Option(min=0, max=100, help="Draw the typical episode of so many causes.")] = 3,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For the page and GIFs.", show_default=f"{REPORTS}/failures-MODEL"),
    ] = None,
    round_: Round = None,
    client: Learner = None,
    overrides: Overrides = None,
    workers: Workers = None,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Give each unsafe episode of `evaluate` its cause, rank the causes, and show where on the road they lie."""
    from fleetgate.failures import report
    from fleetgate.failures.causes import tally
    from fleetgate.failures.investigation import Investigation
    from fleetgate.failures.search import Budget, Search, shared_car
    from fleetgate.federation.config_file import with_listed_clients
    from fleetgate.report.folder import ReportFolder
    from fleetgate.sim.driving.task import DrivingTask

    request = Request(source, suite, engine, episodes, seed, namespace, round_, client, overrides, workers, trust_code)
    prepared, budget = Prepared(request), Budget.of(episodes)
    prepared.check_drawable("`failures`")
    model, task = prepared.sides[0][0], prepared.plan.task
    assert isinstance(task, DrivingTask)
    folder, origin = ReportFolder(out or REPORTS / f"failures-{model.sha256[:12]}", _REPLAYS), _origin(request)
    with prepared.driving(prepared.episodes + search * budget.at_most) as (pool, on_episode):
        (results,) = prepared.plan.play(pool, prepared.sides, on_episode)
        investigation = Investigation(prepared.config, task, model, results, pool)
        about = (
            "suite",
            "engine",
            "namespace",
            "seed",
            "model_sha256",
            "episodes",
            "sr",
            "cr",
            "c_ind",
            "in_distribution",
        )
        found = {name: value for name, value in prepared.card([results]).items() if name in about} | origin
        found |= {"unsafe": sum(result.unsafe for result in results), **tally(investigation.findings())}
        gifs = investigation.replays(found["causes"][:replays], prepared.names[0])
        files, maps = {f"{_REPLAYS}/{name}": data for name, data in gifs.items()}, investigation.maps()
        if search:
            car = shared_car(prepared.config, prepared.plan.owners)
            found["worst"] = Search(prepared.config, model, pool, budget, on_episode, car).worst()
    written = [folder.write(report.failure_report(found, maps, list(files)), found, files)]
    written += [folder.path / name for name in files]
    if search:
        clients = with_listed_clients(prepared.config).every_key()["clients"]
        worst = list(map(report.as_table, found["worst"]))
        text = report.as_toml(clients + [each for each in worst if each not in clients])
        written.append(_write_clients(folder.path, text.encode()))
    print_result(found | {"files": list(map(str, written))}, as_json, report.failure_blocks)


def _write_clients(folder: Path, data: bytes) -> Path:
    """Users edit this file, so one that differs is never replaced."""
    from fleetgate.core.files import write_atomic

    paths = (folder / ("clients.toml" if n == 1 else f"clients-{n}.toml") for n in itertools.count(1))
    path = next(path for path in paths if not path.exists() or (path.is_file() and path.read_bytes() == data))
    write_atomic(path, data)
    return path
