"""Thinning a run's models. Records and episode results are never removed."""

from typing import NamedTuple

from fleetgate.store.contents import published_blobs
from fleetgate.store.interface import RunStore
from fleetgate.store.releases import releases

KEEP_EVERY = 20


class Pruned(NamedTuple):
    models: int
    freed_bytes: int


def prune(store: RunStore, *, dry_run: bool = False) -> Pruned:
    """Keep theta_0 and every release, and the working model and state of every 20th round and the latest."""
    with store.lease():
        records = store.rounds()
        milestones = records[KEEP_EVERY - 1 :: KEEP_EVERY] + records[-1:]
        milestones += [records[each.round] for each in releases(store) if each.round is not None]
        inherited = {each["model_sha256"] for each in store.header.config.get("parent", {}).get("earlier", ())}
        kept = {store.header.initial_model_sha256}.union(inherited, *map(published_blobs, milestones))
        unwanted = {sha256 for record in records for sha256 in record.models.values()} - kept
        sizes = {sha256: size for sha256 in unwanted if (size := store.blob_size(sha256)) is not None}
        if not dry_run:
            for sha256 in sizes:
                store.delete_blob(sha256)
    return Pruned(len(sizes), sum(sizes.values()))
