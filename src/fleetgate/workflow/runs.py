"""Finding the run that a user means: a folder, or an id in the configured store or in runs/."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from fleetgate.core import terminal
from fleetgate.core.errors import FleetgateError, InputError, StorageError
from fleetgate.federation.config import RunConfig, flattened
from fleetgate.federation.config_file import check_federation, stored_config
from fleetgate.federation.server.orders import find_run
from fleetgate.store.catalog import Catalog, FolderCatalog, absolute_name, check_reachable, open_catalog
from fleetgate.store.code import trust
from fleetgate.store.embedded import DATABASE, EmbeddedStore
from fleetgate.store.interface import RunStore
from fleetgate.store.migration import has_checksums
from fleetgate.store.records import RUN_ID
from fleetgate.store.settings import REDIS_URL, S3_URL, store_settings
from fleetgate.workflow import RUNS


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


def catalog_in(folder: Path) -> FolderCatalog:
    """The runs in a folder, or in a study's or a sweep's."""
    if not folder.is_dir() or (folder / DATABASE).exists():
        raise InputError(f"{folder} is {'one run, and ' * folder.is_dir()}no folder of runs")
    return FolderCatalog(
        folder / RUNS if (folder / RUNS).is_dir() and not (folder / RUNS / DATABASE).exists() else folder
    )


def open_runs(sources: Sequence[str], *, trust_code: bool = False) -> list[RunStore]:
    """Each source is a run, or a folder of them. None of a folder's federations is passed over."""
    names: list[str] = []
    for source in sources:
        if Path(source).is_dir() and not Path(source, DATABASE).exists():
            catalog = catalog_in(Path(source))
            found = [store.name for store in catalog.runs() if store.header.kind == "federation"]
            if unreadable := catalog.unreadable():
                raise StorageError(unreadable[0])
            names += found or [source]  # which is then refused as no run
        else:
            names.append(source)
    stores = (open_run(name, trust_code=trust_code) for name in names)
    return list({absolute_name(store): store for store in stores}.values())


def settings_of(store: RunStore) -> dict[str, Any]:
    """A federation's config keys, by dotted name."""
    return dict(flattened(stored_config(store.header).every_key()))


def check_same_operation(store: RunStore, config: RunConfig) -> None:
    """Before a stored run stands for a config. These keys are no part of its id, and can change its result."""
    for name in ("min_clients", "own_scenarios", "client_failures"):
        if (was := getattr(stored_config(store.header).operation, name)) != getattr(config.operation, name):
            raise InputError(f"{store.name} is this run, but with operation.{name} = {was!r}; choose another folder")


def differing_settings(settings: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Each run's values of the keys in which some of them differ. A run with no settings has None."""
    names = dict.fromkeys(name for own in settings for name in own)
    known = [own for own in settings if own]
    differing = [name for name in names if any(own.get(name) != known[0].get(name) for own in known)]
    return [{name: own.get(name) for name in differing} for own in settings]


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
        raise
    except FleetgateError as error:
        error.add_note(how)
        raise


def local_folder(store: RunStore) -> Path:
    """Where this machine's clients keep their multipliers, and its services their logs."""
    return store.folder if isinstance(store, EmbeddedStore) else RUNS / store.header.run_id
