"""`export` and `warmstart`: the commands that write and build models."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fleetgate.cli.evaluating import names_and_paths
from fleetgate.cli.options import (
    ConfigFile,
    Learner,
    Overrides,
    Round,
    TensorBoard,
    TrustCode,
    Workers,
)
from fleetgate.core import terminal
from fleetgate.core.errors import InputError
from fleetgate.core.processes import worker_count

if TYPE_CHECKING:
    from collections.abc import Callable

    from fleetgate.sim.episode import EpisodeResult
    from fleetgate.store.interface import RunStore
    from fleetgate.store.tables import Table


def _complete_shipped(incomplete: str) -> list[str]:
    from fleetgate.sim.driving.shipped import SHIPPED_MODELS

    return names_and_paths(SHIPPED_MODELS, incomplete)


def export(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN...",
            help="A run's folder or id. For tables and logs also several, or a folder of runs. "
            "For --model and --onnx also a shipped model, such as `pretrained`.",
            autocompletion=_complete_shipped,
        ),
    ],
    clients: Annotated[Path | None, typer.Option(help="One row for each round and client.")] = None,
    rounds: Annotated[Path | None, typer.Option(help="One row for each round.")] = None,
    episodes: Annotated[Path | None, typer.Option(help="One row for each server episode.")] = None,
    model: Annotated[Path | None, typer.Option(help="The release, as .safetensors.")] = None,
    onnx: Annotated[Path | None, typer.Option(help="Its policy, as .onnx, with a model card beside it.")] = None,
    measure: Annotated[
        list[str] | None,
        typer.Option(metavar="SUITE", help="Evaluate it on this suite for the card, as `evaluate` does. Repeatable."),
    ] = None,
    tensorboard: TensorBoard = None,
    round_: Round = None,
    client: Learner = None,
    workers: Workers = None,
    trust_code: TrustCode = False,
) -> None:
    """Write runs' records, as .jsonl, .csv, .parquet or TensorBoard logs, or a run's model."""
    from fleetgate.audit.counterfactuals import client_table
    from fleetgate.core.files import check_writable
    from fleetgate.exporting.model_card import model_card
    from fleetgate.exporting.onnx_policy import onnx_policy
    from fleetgate.exporting.tensorboard_log import TensorBoardLog
    from fleetgate.federation.config_file import stored_config
    from fleetgate.federation.definition import allow_task
    from fleetgate.federation.personal_report import chosen
    from fleetgate.lab.evaluation import OWN
    from fleetgate.sim.driving.shipped import SHIPPED_MODELS
    from fleetgate.sim.own.trial import task_layout
    from fleetgate.store import tables
    from fleetgate.store.contents import published_model
    from fleetgate.store.migration import check_as_audited
    from fleetgate.workflow.evaluating import Request, evaluation
    from fleetgate.workflow.model_sources import release_of
    from fleetgate.workflow.runs import naming_damage, open_runs

    paths = [path.resolve() for path in (clients, rounds, episodes, model, onnx, tensorboard) if path]
    if not paths:
        raise InputError(
            "say what to export: --clients, --rounds, --episodes, --model, --onnx or --tensorboard, each with a path"
        )
    if len(set(paths)) < len(paths):
        raise InputError("each export needs a file of its own")
    for path, suffix in ((model, ".safetensors"), (onnx, ".onnx")):
        if path and path.suffix != suffix:
            raise InputError(f"the name of the model file {path} must end in {suffix}")
    for flag, value, every in (("--round", round_, "round"), ("--client", client, "client")):
        if value is not None and not (model or onnx):
            raise InputError(f"{flag} goes with --model or --onnx; tables hold every {every}")
    if measure and not onnx:
        raise InputError("--measure goes with --onnx; `fleetgate evaluate` measures a model without exporting it")
    if (run := sources[0]) in SHIPPED_MODELS:
        if sources[1:] or clients or rounds or episodes or tensorboard or measure or (round_, client) != (None, None):
            raise InputError(f"the shipped model {run} takes only --model and --onnx; a folder of that name is ./{run}")
        _write(_shipped_files(SHIPPED_MODELS[run], model, onnx))
        return

    stores = open_runs(sources, trust_code=trust_code)
    if (model or onnx) and stores[1:]:
        raise InputError(f"--model and --onnx take one run, and these are {len(stores)}")
    for store in stores:
        check_as_audited(store)
    wanted = ((clients, client_table), (rounds, tables.round_table), (episodes, tables.episode_table))
    # All are made before any is written, so that a mistake in one leaves no others behind.
    files = {path: tables.encoder_for(path)(*_records(stores, table)) for path, table in wanted if path}
    logs = [TensorBoardLog(store, tensorboard) for store in stores] if tensorboard else []
    store, run = stores[0], stores[0].name
    with naming_damage(store):
        if model or onnx:
            release_of(run, round_, client)
            asked = client
            round_, client = chosen(store, round_, client)  # once, since a run in play may release another meanwhile
        if model:
            files[model] = published_model(store, round_, client, start=round_ is None).file()
        if onnx:
            policy = published_model(store, round_, client, start=round_ is None)
            config = stored_config(store.header)
            layout = config.own_task.layout if config.own_task else None
            check_writable(onnx)
            if measure:
                if OWN in measure and OWN not in config.build_task().suites():
                    raise InputError(
                        "a card is of one model, and the suite `own` has one for each client; use `clients`"
                    )
                allow_task(store.header, config)  # the card describes the task as the run had it
                if config.own_task and not layout:
                    layout = task_layout(config.task)
            files[onnx] = onnx_policy(policy, store.header.run_id, layout)
            requests = (
                Request(run, suite, round=round_, client=client, workers=workers)
                for suite in dict.fromkeys(measure or ())
            )
            measured = list(map(evaluation, requests))
            card = model_card(store, round_, asked, policy, files[onnx], measured, layout)
            files[onnx.with_suffix(".card.md")] = card.encode()
    _write(files)
    for store, log in zip(stores, logs, strict=False):
        with naming_damage(store):
            log.update()
        terminal.out(f"Wrote {log.path}")


def _records(stores: list["RunStore"], table: "Callable[[RunStore], Table]") -> "Table":
    from fleetgate.store.tables import joined
    from fleetgate.workflow.runs import differing_settings, naming_damage, settings_of

    parts = []
    for store in stores:
        with naming_damage(store):
            parts.append(table(store))
    return joined(parts, differing_settings(list(map(settings_of, stores)))) if stores[1:] else parts[0]


def _shipped_files(source: Path, model: Path | None, onnx: Path | None) -> dict[Path, bytes]:
    from fleetgate.exporting.shipped_files import onnx_and_card
    from fleetgate.policy.model import read_model

    files = {model: read_model(source).file()} if model else {}
    if onnx:
        files[onnx], card = onnx_and_card(source)
        files[onnx.with_suffix(".card.md")] = card.encode()
    return files


def _write(files: dict[Path, bytes]) -> None:
    from fleetgate.core.files import write_atomic

    for path, data in files.items():
        write_atomic(path, data)
        terminal.out(f"Wrote {path}")


def warmstart(
    file: ConfigFile = None,
    out: Annotated[Path, typer.Option(help="The model file to write.")] = Path("theta_0.safetensors"),
    overrides: Overrides = None,
    imitation_passes: Annotated[
        int | None, typer.Option(min=1, help="Passes that imitate MetaDrive's rule-based driver.")
    ] = None,
    ppo_passes: Annotated[int | None, typer.Option(min=0, help="Passes of PPO.")] = None,
    critic_passes: Annotated[
        int | None, typer.Option(min=0, help="Passes that fit the critics, before and after PPO.")
    ] = None,
    episodes: Annotated[int | None, typer.Option(min=1, help="Episodes of each Train scenario in a pass.")] = None,
    workers: Workers = None,
) -> None:
    """Build a starting model for the published method. The defaults rebuild the shipped one, `theta_0`."""
    from fleetgate.core.files import check_writable, write_atomic
    from fleetgate.core.pool import WorkerPool
    from fleetgate.federation.config_file import load_config
    from fleetgate.federation.warmstart import Recipe, WarmStart
    from fleetgate.sim.episode import count
    from fleetgate.workflow.display import Tally

    config = load_config(file, "protocol", overrides or [], base={"engine": "twin"})
    if config.task != "driving":
        raise InputError(f"warmstart builds a driver; the task {config.task!r} starts from random parameters")
    if out.exists():
        raise InputError(f"{out} already exists; choose another --out")
    check_writable(out)
    asked = zip(Recipe._fields, (imitation_passes, ppo_passes, critic_passes, episodes), strict=True)
    recipe = Recipe(**{name: value for name, value in asked if value is not None})
    tally = Tally(sys.stdout, "pass", recipe.passes)

    def on_pass(stage: str, results: list["EpisodeResult"]) -> None:
        rates = count(results).rates()
        tally.say(f"Pass {tally.finished + 1} ({stage}): success {rates['sr']:.2f}  unsafe {rates['c_ind']:.2f}")
        tally.add(sum(result.steps for result in results))

    with WorkerPool(worker_count(workers), config.operation) as pool, tally:
        model = WarmStart(config, recipe, pool, on_pass).build()
    write_atomic(out, model.file())
    terminal.out(f"Wrote {out}, model {model.sha256}\nUse it with: fleetgate run --set initial_model={out}")
