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
from fleetgate.report.blocks import Block, Lines, simple_table
from fleetgate.report.terminal import print_result
from fleetgate.report.wording import counted, setting

if TYPE_CHECKING:
    from fleetgate.store.interface import RunStore

_SETTINGS_SHOWN, _SETTING_WIDTH = 6, 24


def show(run: Run, as_json: Json = False) -> None:
    """Show a run's status, and what each round decided."""
    from fleetgate.audit.report import stored_verdict
    from fleetgate.federation.config_file import check_federation
    from fleetgate.federation.summary import summarise_run
    from fleetgate.workflow.runs import naming_damage, open_any_run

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
    from fleetgate.store.migration import check_as_audited
    from fleetgate.store.prune import prune as prune_models
    from fleetgate.workflow.runs import naming_damage, open_run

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
    from fleetgate.store.deleting import delete_run
    from fleetgate.study.folder import Study
    from fleetgate.workflow.runs import catalog_of, local_folder, open_any_run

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


def _settings(store: "RunStore") -> dict[str, Any]:
    """Empty for another kind of run, or a config that is damaged."""
    from fleetgate.workflow.runs import settings_of

    try:
        return {name: value for name, value in settings_of(store).items() if name != "rounds"}  # which has its column
    except InputError:
        return {}


def runs(
    folder: Annotated[
        Path | None,
        typer.Argument(
            metavar="[DIR]",
            help="A folder of runs, a sweep or a study.",
            show_default="the configured store, else runs/",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """List runs, with a column for each setting in which they differ."""
    from fleetgate.workflow.runs import catalog_in, configured_store, differing_settings

    catalog = catalog_in(folder) if folder else configured_store()
    stores = sorted(catalog.runs(), key=lambda store: store.header.created)
    settings = differing_settings(list(map(_settings, stores)))
    rows = [_row(store) | own for store, own in zip(stores, settings, strict=True)]
    for why in catalog.unreadable():
        terminal.err(f"warning: {why}")
    empty: list[Block] = [Lines([f"No runs in {catalog.place}"])]
    print_result(rows, as_json, lambda _: _listing(rows, list(settings[0])) if rows else empty)


def _listing(rows: list[dict[str, Any]], settings: list[str]) -> list[Block]:
    def shown(value: Any) -> str:
        text = "" if value is None else setting(value)
        return text if len(text) <= _SETTING_WIDTH else f"{text[: _SETTING_WIDTH - 3]}..."

    names, more = settings[:_SETTINGS_SHOWN], settings[_SETTINGS_SHOWN:]
    cells = [
        [row["run"], row["status"], f"{row['rounds_done']} of {row['rounds']}", row["created"]]
        + [shown(row[name]) for name in names]
        for row in rows
    ]
    rest = [f"They differ in {counted(len(more), 'more setting')}, which --json gives."] if more else []
    return [simple_table(["run", "status", "rounds", "created", *names], cells, left=2), Lines(rest)]


def copy(
    run: Run,
    to: Annotated[Path | None, typer.Option(metavar="DIR", help="Copy into this folder: a backup.")] = None,
    to_store: Annotated[bool, typer.Option("--to-store", help="Copy into Redis and S3: a restore.")] = False,
    rewind: Annotated[
        bool, typer.Option("--rewind", help="Drop the target's damaged rounds, and those that RUN lacks.")
    ] = False,
) -> None:
    """Copy a run's finished rounds between stores. A later copy adds what is new, and mends what is damaged."""
    from fleetgate.federation.client.memory import ClientMemory
    from fleetgate.peer.checkpoints import copy_checkpoints
    from fleetgate.store.copying import copy_run
    from fleetgate.store.deleting import CLIENT_STATE, SERVER_STATE
    from fleetgate.store.embedded import DATABASE, EmbeddedStore
    from fleetgate.workflow.runs import local_folder, naming_damage, open_any_run, remote_store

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
