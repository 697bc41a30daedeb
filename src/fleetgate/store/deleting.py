"""Deleting a run from either store, with what this machine keeps for it."""

import re
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fleetgate.core.errors import InputError
from fleetgate.core.files import writing
from fleetgate.store.catalog import Catalog
from fleetgate.store.embedded import DATABASE
from fleetgate.store.interface import RunStore
from fleetgate.store.records import RUN_ID

# In a run's local folder. The first two have a folder for each run id.
CLIENT_STATE, SERVER_STATE, LOGS = "clients", "servers", "logs"
_SERVICE_LOG = re.compile(r"(aggregator|evaluator|coordinator|(site|server)-[0-9]+)\.log")


def delete_run(store: RunStore, catalog: Catalog, local: Path) -> Path | None:
    """Returns its local folder, if other files keep that there."""
    run_id = store.header.run_id
    orders = [order for order in catalog.orders() if order.run_id == run_id]
    if any(order.outcome == "open" for order in orders):
        raise InputError(f"{run_id} is queued on an aggregator; first `fleetgate stop {run_id}`")
    store.delete()
    for order in orders:
        if order.outcome == "failed":  # or its alert would go on
            catalog.put_order(replace(order, outcome="stopped"))
    # A folder of runs may hold a copy of a run of the remote store, under the same name.
    if (local / DATABASE).exists():
        return None
    with writing(local):
        for owner in filter(None, (run_id, store.header.config.get("parent", {}).get("run_id"))):
            for state in (CLIENT_STATE, SERVER_STATE):
                if RUN_ID.fullmatch(owner) and (local / state / owner).is_dir():
                    shutil.rmtree(local / state / owner)
        for log in (local / LOGS).glob("*.log"):
            if _SERVICE_LOG.fullmatch(log.name):
                log.unlink()
    for folder in (local / CLIENT_STATE, local / SERVER_STATE, local / LOGS, local):
        with suppress(OSError):
            folder.rmdir()
    return local if local.exists() else None
