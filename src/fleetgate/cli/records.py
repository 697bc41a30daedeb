"""`show`, `prune`, `delete`, `runs` and `copy`: the commands for stored runs."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fleetgate.audit.text import verdict_line
from fleetgate.cli import peer as peers
from fleetgate.cli.options import Json, Run
from fleetgate.core import terminal
from fleetgate.core.errors import InputError, StorageError
from fleetgate.federation.text import run_blocks
from fleetgate.report.blocks import Lines, simple_table
from fleetgate.report.terminal import print_result
from fleetgate.report.wording import counted

if TYPE_CHECKING:
    from fleetgate.store.interface import RunStore


def show(run: Run, as_json: Json = False) -> None:
    """Show a run's status, and what each round decided."""
    from fleetgate.audit.report import stored_verdict
    from fleetgate.cli.runs import naming_damage, open_any_run
    from fleetgate.federation.config_file import check_federation
    from fleetgate.federation.summary import summarise_run

    store = open_any_run(run)
    if store.header.kind == "peer":
        peers.show(run, as_json)
        return
    check_federation(store.header)
    with naming_damage(store):
        summary = summarise_run(store) | {"audit": stored_verdict(store, every_round=True)}
        print_result(summary, as_json, lambda _: run_blocks(summary, verdict_line(summary)))


def prune(
    run: Run, dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be removed.")] = False
) -> None:
    """Remove a run's models, except the starting one, every release, every 20th and the latest."""
    from fleetgate.cli.runs import naming_damage, open_run
    from fleetgate.store.migration import check_as_audited
    from fleetgate.store.prune import prune as prune_models

    store = open_run(run)
    check_as_audited(store)
    with naming_damage(store):
        pruned = prune_models(store, dry_run=dry_run)
    verb = "Would remove" if dry_run else "Removed"
    terminal.out(
        f"{verb} {counted(pruned.models, 'model')}, {pruned.freed_bytes / 2**20:.1f} MiB. All records are kept."
    )


def delete(
    run: Run, yes: Annotated[bool, typer.Option("--yes", help="Do not ask. There is no way back.")] = False
) -> None:
    """Delete a run from its store, with its releases. Files of your own in its folder stay."""
    from fleetgate.cli.runs import catalog_of, local_folder, open_any_run
    from fleetgate.store.deleting import delete_run
    from fleetgate.study.folder import Study

    store = open_any_run(run)
    if found := Study.containing(local_folder(store)):
        raise InputError(f"{run} belongs to the study in {found[0].folder}, which needs all of its runs")
    what = f"{store.header.run_id} from {store.place}"
    if not yes and not sys.stdin.isatty():
        raise InputError(f"pass --yes to delete {what}")
    if not (yes or typer.confirm(terminal.one_line(f"Delete {what}?"))):
        raise typer.Exit(1)
    left = delete_run(store, catalog_of(store), local_folder(store))
    terminal.out(f"Deleted {what}." + (f" {left} stays, since it holds other files." if left else ""))


def _row(store: "RunStore") -> dict[str, Any]:
    from fleetgate.store.interface import StoreDownError

    try:
        status, done = str(store.status().state), store.rounds_done()
    except StoreDownError:
        raise
    except StorageError:  # one damaged run must not hide the others
        status, done = "damaged", 0
    about = {"run": store.name, "run_id": store.header.run_id, "created": store.header.created}
    return about | {"status": status, "rounds_done": done, "rounds": store.header.config.get("rounds")}


def runs(as_json: Json = False) -> None:
    """List the runs in the configured store, or else in runs/."""
    from fleetgate.cli.runs import configured_store

    catalog = configured_store()
    rows = [_row(store) for store in sorted(catalog.runs(), key=lambda store: store.header.created)]
    cells = [[row["run"], row["status"], f"{row['rounds_done']} of {row['rounds']}", row["created"]] for row in rows]
    listing = simple_table(["run", "status", "rounds", "created"], cells, left=2)
    for why in catalog.unreadable():
        terminal.err(f"warning: {why}")
    print_result(rows, as_json, lambda _: [listing if rows else Lines([f"No runs in {catalog.place}"])])


def copy(
    run: Run,
    to: Annotated[Path | None, typer.Option(metavar="DIR", help="Copy into this folder: a backup.")] = None,
    to_store: Annotated[bool, typer.Option("--to-store", help="Copy into Redis and S3: a restore.")] = False,
    rewind: Annotated[
        bool, typer.Option("--rewind", help="Drop the target's damaged rounds, and those that RUN lacks.")
    ] = False,
) -> None:
    """Copy a run's finished rounds between stores. A later copy adds what is new, and mends what is damaged."""
    from fleetgate.cli.runs import local_folder, naming_damage, open_any_run, remote_store
    from fleetgate.federation.client.memory import ClientMemory
    from fleetgate.peer.checkpoints import copy_checkpoints
    from fleetgate.store.copying import copy_run
    from fleetgate.store.deleting import CLIENT_STATE, SERVER_STATE
    from fleetgate.store.embedded import DATABASE, EmbeddedStore

    if bool(to) == to_store:
        raise InputError("say where to: either --to DIR or --to-store")
    source = open_any_run(run)
    with naming_damage(source):
        if to:
            held = EmbeddedStore(to) if (to / DATABASE).exists() else None
            copied = copy_run(source, held, partial(EmbeddedStore.create, to), rewind=rewind)
        else:
            catalog = remote_store()
            copied = copy_run(source, catalog.find(source.header.run_id), catalog.create, rewind=rewind)
    run_id, target = source.header.run_id, copied.target
    memory = ClientMemory(local_folder(source) / CLIENT_STATE)
    for owner in filter(None, (run_id, source.header.config.get("parent", {}).get("run_id"))):
        memory.copy_to(ClientMemory(local_folder(target) / CLIENT_STATE), owner)
    copy_checkpoints(local_folder(source) / SERVER_STATE, local_folder(target) / SERVER_STATE, run_id)
    terminal.out(
        f"Copied {run_id} to {target.place}: {counted(copied.rounds_added, 'new round')}, "
        f"{counted(copied.blobs_written, 'blob')}. It is {target.status().state} there, "
        f"with {counted(target.rounds_done(), 'round')}."
    )
