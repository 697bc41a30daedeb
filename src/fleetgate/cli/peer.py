"""`peer`: federating without a central model."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from fleetgate.cli.options import (
    REPORTS,
    Json,
    Out,
    Run,
    Transport,
    TransportOption,
    Workers,
    complete_peer_keys,
    complete_peer_presets,
)
from fleetgate.cli.playing import Playing
from fleetgate.core import terminal
from fleetgate.core.errors import InputError
from fleetgate.core.processes import worker_count

peer = typer.Typer(no_args_is_help=True, help="Federate without a central model: servers exchange models directly.")

ConfigFile = Annotated[Path | None, typer.Argument(metavar="[CONFIG]", help="A TOML file, as `peer config` prints.")]
Preset = Annotated[
    str | None,
    typer.Option(
        autocompletion=complete_peer_presets,
        help="costly-links (where the choice of links matters) or protocol (the published method).",
    ),
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Set a config key. Repeatable.", autocompletion=complete_peer_keys),
]
InProcessWorkers = Annotated[
    int | None,
    typer.Option(
        "--workers", min=1, max=1024, help="In-process. Over gRPC each server has one.", show_default="as fit"
    ),
]
Table = Annotated[Path | None, typer.Option(metavar="FILE", help="That table, as .csv, .jsonl or .parquet.")]


@peer.command()
def run(
    file: ConfigFile = None,
    preset: Preset = None,
    overrides: Overrides = None,
    out: Out = None,
    transport: TransportOption = Transport.GRPC,
    workers: InProcessWorkers = None,
    as_json: Json = False,
) -> None:
    """Play a coordinator and its edge servers on this machine. For driving, add --set task=driving."""
    from fleetgate.peer.config import load_peer_config
    from fleetgate.peer.runs import define_peer_run
    from fleetgate.store.embedded import EmbeddedStore
    from fleetgate.workflow.runs import configured_store

    definition = define_peer_run(load_peer_config(file, overrides or [], preset))
    store = EmbeddedStore.create(out, *definition) if out else configured_store().create(*definition)
    Playing(store, [], transport, workers, as_json).peer_run()


@peer.command()
def resume(
    run: Run,
    overrides: Overrides = None,
    transport: TransportOption = Transport.GRPC,
    workers: InProcessWorkers = None,
    as_json: Json = False,
) -> None:
    """Continue a peer run from its last recorded round."""
    from fleetgate.workflow.runs import open_any_run

    Playing(open_any_run(run), overrides or [], transport, workers, as_json).peer_run()


@peer.command()
def show(run: Run, as_json: Json = False) -> None:
    """Show a peer run's performance, energy and connectivity, round by round."""
    from fleetgate.peer.tables import summarise_peer_run
    from fleetgate.peer.text import run_blocks
    from fleetgate.report.terminal import print_result
    from fleetgate.workflow.runs import open_any_run

    print_result(summarise_peer_run(open_any_run(run)), as_json, run_blocks)


@peer.command()
def export(
    run: Run,
    rounds: Table = None,
    servers: Table = None,
    links: Table = None,
    model: Annotated[Path | None, typer.Option(metavar="FILE", help="A server's latest recorded model.")] = None,
    server: Annotated[int | None, typer.Option(min=0, help="Whose model.")] = None,
) -> None:
    """Write a peer run's records as tables, or one server's model."""
    from fleetgate.core.files import write_atomic
    from fleetgate.peer import tables
    from fleetgate.peer.config import stored_peer_config
    from fleetgate.peer.runs import recorded_model
    from fleetgate.policy.model import decode_model
    from fleetgate.store.deleting import SERVER_STATE
    from fleetgate.store.tables import encoder_for, table
    from fleetgate.workflow.runs import local_folder, open_any_run

    if not (rounds or servers or links or model):
        raise InputError("say what to write: --rounds, --servers, --links or --model")
    if bool(model) != (server is not None):
        raise InputError("each server has a model of its own, so --model and --server go together")
    store = open_any_run(run)
    config, records = stored_peer_config(store.header), store.rounds()
    asked = (
        (rounds, tables.ROUND_COLUMNS, [record.summary for record in records]),
        (servers, tables.SERVER_COLUMNS, tables.server_rows(records)),
        (links, tables.LINK_COLUMNS, tables.link_rows(records)),
    )
    files = [(path, encoder_for(path)(*table(columns, rows))) for path, columns, rows in asked if path]
    if model and server is not None:
        if server >= config.servers:
            raise InputError(f"there is no server {server}: the run has {config.servers}, counted from 0")
        data = recorded_model(store, local_folder(store) / SERVER_STATE, server)
        files.append((model, decode_model(data, str(model)).file() if config.task == "driving" else data))
    if len({path.resolve() for path, _ in files}) < len(files):
        raise InputError("two outputs have the same file")
    for path, data in files:
        write_atomic(path, data)
        terminal.out(f"Wrote {path}")


@peer.command()
def compare(
    file: ConfigFile = None,
    preset: Preset = None,
    overrides: Overrides = None,
    seeds: Annotated[
        int | None, typer.Option(min=2, max=1000, help="Paired seeds.", show_default="10, and 5 for driving")
    ] = None,
    mixing: Annotated[
        list[str] | None,
        typer.Option(
            help="Play only these: dcmu, average or dcmu-low. Repeatable; dcmu is always played.", show_default="all"
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Gets the report, and each run's result.", show_default=f"{REPORTS}/peer-TASK")
    ] = None,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Compare the method with its baselines, at one budget and on paired seeds. Run it again to resume."""
    from fleetgate.cli.lab import deliver
    from fleetgate.core.pool import WorkerPool
    from fleetgate.peer import comparison, comparison_report
    from fleetgate.peer.config import load_peer_config
    from fleetgate.report.folder import ReportFolder
    from fleetgate.workflow.display import Meter

    config = load_peer_config(file, overrides or [], preset)
    seeds = seeds or (5 if config.task == "driving" else 10)
    trials = comparison.planned(config, seeds, mixing or comparison.AGGREGATIONS)
    folder = ReportFolder(out or REPORTS / f"peer-{config.task}")
    with WorkerPool(worker_count(workers)) as pool, Meter(sys.stderr) as meter:
        result = comparison.compare(config, trials, folder.path / "trials", pool, partial(meter.count, "run"))
    deliver(comparison_report.report(result), result, folder, as_json)


@peer.command()
def config(file: ConfigFile = None, preset: Preset = None, overrides: Overrides = None) -> None:
    """Print every key of a peer run as commented TOML."""
    from fleetgate.peer.config import load_peer_config, peer_toml

    terminal.out(peer_toml(load_peer_config(file, overrides or [], preset)).rstrip())
