"""Finding the run that a user means: a folder, or an id in the configured store or in runs/."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import typer

from fleetgate.cli.options import RUNS
from fleetgate.core import terminal
from fleetgate.core.errors import FleetgateError, InputError
from fleetgate.federation.config_file import check_federation
from fleetgate.federation.server.orders import find_run
from fleetgate.store.catalog import Catalog, FolderCatalog, check_reachable, open_catalog
from fleetgate.store.code import trust
from fleetgate.store.embedded import DATABASE, EmbeddedStore
from fleetgate.store.interface import RunStore
from fleetgate.store.migration import has_checksums
from fleetgate.store.records import RUN_ID
from fleetgate.store.settings import REDIS_URL, S3_URL, store_settings


def configured_store() -> Catalog:
    """Redis and S3 if the environment names them, or else runs/. One that is away is reported at once."""
    catalog = open_catalog(store_settings(os.environ), RUNS)
    check_reachable(catalog)
    return catalog


def catalog_of(store: RunStore) -> Catalog:
    return FolderCatalog(store.folder.parent) if isinstance(store, EmbeddedStore) else configured_store()


def remote_store() -> Catalog:
    catalog = configured_store()
    if isinstance(catalog, FolderCatalog):
        raise InputError(f"no store is configured; set {REDIS_URL} and {S3_URL}")
    return catalog


def open_run(run: str, *, trust_code: bool = False) -> RunStore:
    """Refuses a peer run or a coupling fit."""
    store = open_any_run(run)
    check_federation(store.header)
    if trust_code:
        trust(store.header)
    return store


def open_any_run(run: str) -> RunStore:
    if RUN_ID.fullmatch(run) and not Path(run, DATABASE).exists():
        catalog = configured_store()
        if store := catalog.find(run) or FolderCatalog(RUNS).find(run):
            return store
        if (RUNS / run / DATABASE).exists():
            return EmbeddedStore(RUNS / run)  # which says why the catalog could not open it
        if not (isinstance(catalog, FolderCatalog) or Path(run).exists()):
            return find_run(catalog, run)  # which names the nearest id
    return EmbeddedStore(Path(run))


@contextmanager
def naming_damage(store: RunStore) -> Iterator[None]:
    """Format 1 has no checksums, so damage shows only as an error on use. This turns that into one naming the run."""
    from fleetgate.audit.plan import reading

    with nullcontext() if has_checksums(store) else reading(f"a record of {store.name}"):
        yield


@contextmanager
def resumable(store: RunStore) -> Iterator[None]:
    """If the block is stopped or fails, say how to go on."""
    how = f"Finished rounds are kept. Continue with: fleetgate resume {shlex.quote(store.name)}"
    try:
        yield
    except KeyboardInterrupt:
        terminal.err(f"\nStopped. {how}")
        raise typer.Exit(130) from None
    except FleetgateError as error:
        error.add_note(how)
        raise


def local_folder(store: RunStore) -> Path:
    """Where this machine's clients keep their multipliers, and its services their logs."""
    return store.folder if isinstance(store, EmbeddedStore) else RUNS / store.header.run_id
