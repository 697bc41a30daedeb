"""Submitting, resuming and stopping runs. Each only writes an order, and is safe to repeat."""

import json
import uuid
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from fleetgate.core.errors import InputError, unknown
from fleetgate.federation.config_file import check_not_diverged, stored_config
from fleetgate.store.catalog import Catalog
from fleetgate.store.interface import RunStore
from fleetgate.store.lifecycle import RunDefinition, open_or_create
from fleetgate.store.records import Order


def open_orders(catalog: Catalog) -> list[Order]:
    return [order for order in catalog.orders() if order.outcome == "open"]


def current_order(orders: Sequence[Order]) -> Order | None:
    """The order being played, or else the latest."""
    return next((order for order in orders if order.outcome == "open"), orders[-1] if orders else None)


def failed_runs(orders: Sequence[Order]) -> list[str]:
    """Those that were neither resumed nor stopped since."""
    return [run_id for run_id, order in {order.run_id: order for order in orders}.items() if order.outcome == "failed"]


def find_run(catalog: Catalog, run_id: str) -> RunStore:
    if store := catalog.find(run_id):
        return store
    known = [store.header.run_id for store in catalog.runs()]
    raise unknown("run", run_id, known) if known else InputError(f"there is no run in {catalog.place}")


def submit(catalog: Catalog, definition: RunDefinition, by: str) -> None:
    """A run that the store already has is resumed, under the operation keys of this definition."""
    header = definition.header
    stored = stored_config(open_or_create(catalog, definition).header).operation
    changed = {name: value for name, value in stored_config(header).operation if getattr(stored, name) != value}
    resume(catalog, header.run_id, [f"operation.{name}={json.dumps(value)}" for name, value in changed.items()], by)


def submit_once(catalog: Catalog, definition: RunDefinition, by: str) -> None:
    """For a run named at start-up: a restart must not undo an operator's stop."""
    if all(order.run_id != definition.header.run_id for order in catalog.orders()):
        submit(catalog, definition, by)


def resume(catalog: Catalog, run_id: str, overrides: Sequence[str], by: str) -> None:
    store = find_run(catalog, run_id)
    stored_config(store.header, overrides)  # which checks them
    check_not_diverged(store, overrides)
    earlier = [order for order in open_orders(catalog) if order.run_id == run_id]
    if store.status().final or any(order.overrides == list(overrides) for order in earlier):
        return
    # A change of keys keeps the run's place in the queue.
    when = datetime.fromisoformat(earlier[-1].submitted) + timedelta.resolution if earlier else datetime.now(UTC)
    catalog.put_order(Order(when.isoformat(timespec="microseconds"), uuid.uuid4().hex, run_id, list(overrides), by))
    for order in earlier:
        catalog.put_order(replace(order, outcome="stopped"))


def stop(catalog: Catalog, run_id: str) -> None:
    """Also acknowledges a failure."""
    orders = [order for order in catalog.orders() if order.run_id == run_id]
    if not orders and find_run(catalog, run_id).status().state == "running":
        raise InputError(f"{run_id} was not submitted to an aggregator; stop the command that plays it")
    for order in orders:
        if order.outcome in ("open", "failed"):
            catalog.put_order(replace(order, outcome="stopped"))
