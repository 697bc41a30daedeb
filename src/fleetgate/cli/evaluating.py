"""`evaluate` and `failures`: the commands that drive a model on a suite."""

import glob
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from fleetgate.cli.options import REPORTS, Json, Learner, Overrides, Round, TrustCode, Workers
from fleetgate.core import terminal
from fleetgate.core.errors import InputError
from fleetgate.lab.text import evaluation_blocks
from fleetgate.report.terminal import print_result
from fleetgate.workflow import EPISODES, MAX_EPISODES

_REPLAYS = "replays"


def complete_models(incomplete: str) -> list[str]:
    from fleetgate.workflow.model_sources import NAMES

    return names_and_paths(NAMES, incomplete)


def names_and_paths(names: Iterable[str], incomplete: str) -> list[str]:
    """A shell offers paths by itself only when it is offered nothing."""
    offered = [name for name in names if name.startswith(incomplete)]
    return offered and offered + sorted(glob.glob(f"{incomplete}*"))  # noqa: PTH207 (Path.glob would add hidden files)


Source = Annotated[
    str,
    typer.Argument(
        metavar="RUN_OR_MODEL",
        help="A run's release, a model file, `pretrained` (the shipped driver), `theta_0` (the published method's "
        "starting model), or `initial` (the starting model of the arm or task that you set).",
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
Episodes = Annotated[int, typer.Option(min=1, max=MAX_EPISODES, help="Episodes of each scenario.")]
Seed = Annotated[int, typer.Option(min=0, help="Picks the episodes.")]
Namespace = Annotated[str, typer.Option(help="Whose seeds and maps; `main` has the final tests'.")]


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
    """Measure how often a model succeeds, collides or is unsafe, on a suite of scenarios."""
    from fleetgate.core.files import check_writable, write_atomic
    from fleetgate.replay import jobs
    from fleetgate.store import tables
    from fleetgate.workflow.evaluating import Prepared, Request, origin
    from fleetgate.workflow.model_sources import release_of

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
    which = origin(request)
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
        print_result(prepared.card(results) | which, as_json, evaluation_blocks)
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
    from fleetgate.workflow.evaluating import Prepared, Request, origin

    request = Request(source, suite, engine, episodes, seed, namespace, round_, client, overrides, workers, trust_code)
    prepared, budget = Prepared(request), Budget.of(episodes)
    prepared.check_drawable("`failures`")
    model, task = prepared.sides[0][0], prepared.plan.task
    assert isinstance(task, DrivingTask)
    folder, which = ReportFolder(out or REPORTS / f"failures-{model.sha256[:12]}", _REPLAYS), origin(request)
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
        found = {name: value for name, value in prepared.card([results]).items() if name in about} | which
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
