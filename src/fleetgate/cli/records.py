"""`show`, `export` and `prune`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from fleetgate.cli import text
from fleetgate.cli.options import Json, Learner, Round, Run
from fleetgate.errors import InputError


def show(run: Run, as_json: Json = False) -> None:
    """Show a run's status, and what each round decided."""
    from fleetgate.audit.report import stored_verdict
    from fleetgate.cli.runs import open_run
    from fleetgate.federation.summary import summarise_run

    summary = summarise_run(store := open_run(run)) | {"audit": stored_verdict(store, every_round=True)}
    print(json.dumps(summary, indent=2) if as_json else text.run_report(summary))


def export(
    run: Run,
    clients: Annotated[Path | None, typer.Option(help="One row for each round and client.")] = None,
    rounds: Annotated[Path | None, typer.Option(help="One row for each round.")] = None,
    episodes: Annotated[Path | None, typer.Option(help="One row for each server episode.")] = None,
    model: Annotated[Path | None, typer.Option(help="A published model, as .safetensors.")] = None,
    round_: Round = None,
    client: Learner = None,
) -> None:
    """Write a run's records, as .jsonl, .csv or .parquet, or its model."""
    from fleetgate.audit.counterfactuals import client_table
    from fleetgate.cli.runs import open_run
    from fleetgate.files import write_atomic
    from fleetgate.store import tables
    from fleetgate.store.contents import published_model

    paths = [path.resolve() for path in (clients, rounds, episodes, model) if path]
    if not paths:
        raise InputError("say what to export: --clients, --rounds, --episodes or --model, each with a file name")
    if len(set(paths)) < len(paths):
        raise InputError("each export needs a file of its own")
    if model and model.suffix != ".safetensors":
        raise InputError(f"the name of the model file {model} must end in .safetensors")
    if round_ is not None and not model:
        raise InputError("--round goes with --model; tables hold every round")
    if client is not None and not model:
        raise InputError("--client goes with --model; tables hold every client")

    store = open_run(run)
    wanted = ((clients, client_table), (rounds, tables.round_table), (episodes, tables.episode_table))
    # All are made before any is written, so that a mistake in one leaves no others behind.
    files = {path: tables.encoder_for(path)(*table(store)) for path, table in wanted if path}
    if model:
        files[model] = published_model(store, round_, client).blob
    for path, data in files.items():
        write_atomic(path, data)
        print(f"Wrote {path}")


def prune(
    run: Run, dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be removed.")] = False
) -> None:
    """Remove a run's models, except theta_0, every 20th and the latest."""
    from fleetgate.cli.runs import open_run
    from fleetgate.store.prune import prune as prune_models

    pruned = prune_models(open_run(run), dry_run=dry_run)
    verb = "Would remove" if dry_run else "Removed"
    print(f"{verb} {text.counted(pruned.models, 'model')}, {pruned.freed_bytes / 2**20:.1f} MiB. All records are kept.")
