"""Which model each client of a stored run is handed. It is read from the store, so no round need be in play."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeVar, cast

from fleetgate.core.errors import FleetgateError, InputError
from fleetgate.federation.client.handout import Handout, Handouts
from fleetgate.federation.config_file import stored_config
from fleetgate.federation.interfaces import PeerAwayError
from fleetgate.federation.personal_report import personal_report
from fleetgate.federation.server.inbox import Inbox
from fleetgate.federation.server.orders import find_run
from fleetgate.store.barring import barred
from fleetgate.store.catalog import Catalog
from fleetgate.store.contents import learner_hashes, round_record
from fleetgate.store.interface import RunStore
from fleetgate.store.records import Row
from fleetgate.store.releases import releases

T = TypeVar("T")
CACHE_SECONDS = 5.0
_PATIENCE_SECONDS = 2.0
_CACHED_MODELS = 4
# The same words for a run that does not exist, so that they give no id away.
_NO_PART = "it knows no submitted run of that id in which this client took part"
_BARRED = "this client is barred from the run"
_UNREADABLE = "it cannot read its store just now"
log = logging.getLogger(__name__)


def _never_came(summaries: list[Row], count: int) -> set[int]:
    """Those that were called on, and left out each time."""
    left_out: set[int] = set()
    came: set[int] = set()
    for row in summaries:
        left_out.update(row.get("left_out", ()))
        came |= set(range(count)).difference(row.get("left_out", ()), row.get("unscheduled", ()))
    return left_out - came


def handouts(store: RunStore) -> Handouts:
    """For the clients that have a part in the run."""
    if store.status().state == "created":
        return {}
    config, summaries = stored_config(store.header), store.summaries()
    release, done = releases(store, summaries)[-1], len(summaries)
    shared = Handout.model_validate(
        {"model_sha256": release.model_sha256, "round": release.round, "how": release.how, "personal": False}
        | {"decided": release.at, "run_created": store.header.created, "rounds_done": done}
    )
    own: dict[int, Row] = {}
    if release.round is not None and config.find_arm().merge.per_client:
        own = {c: {"model_sha256": x} for c, x in enumerate(learner_hashes(round_record(store, release.round)))}
    for row in personal_report(store, config) or ():
        if row["personal"]:
            tested = {"round": config.rounds - 1, "how": "test", "decided": None}
            own[row["client_id"]] = {"model_sha256": row["handed_sha256"], **tested}
    found: Handouts = {
        client: shared.model_copy(update=own[client] | {"personal": True}) if client in own else shared
        for client in set(range(config.client_count)) - _never_came(summaries, config.client_count)
    }
    return found | dict.fromkeys(barred(store), _BARRED)


class HandoutDesk:
    """Answers any number of sites from one reading of the store every few seconds."""

    def __init__(self, catalog: Catalog, inbox: Callable[[], Inbox | None] = lambda: None) -> None:
        self._catalog, self._inbox = catalog, inbox
        self._lock, self._turn_began = threading.Lock(), 0.0
        self._read: dict[str | None, tuple[float, object, Any]] = {}  # by run id, and the queue under None
        self._blob = lru_cache(_CACHED_MODELS)(lambda run_id, sha256: find_run(catalog, run_id).get_blob(sha256))

    def releases(self, run_id: str, client_ids: Collection[int]) -> Handouts:
        # A run without an order was played by `fleetgate run`, whose clients are no site's, whatever their ids.
        submitted = self._cached(None, lambda: {order.run_id for order in self._catalog.orders()})
        found = self._cached(run_id, lambda: self._of_run(run_id)) if run_id in submitted else {}
        return {client: found.get(client, _NO_PART) for client in client_ids}

    def model(self, run_id: str, client: int, sha256: str) -> bytes:
        handed = self.releases(run_id, [client])[client]
        if isinstance(handed, str):
            raise InputError(handed)
        if handed.model_sha256 != sha256:
            raise InputError(f"model {sha256[:12]} is not the release of client {client}")
        with self._turn():
            try:
                return self._blob(run_id, sha256)
            except FleetgateError as error:
                log.error("cannot hand out a release: %s", error)
                raise PeerAwayError(_UNREADABLE) from None

    def _of_run(self, run_id: str) -> Handouts:
        store = self._catalog.find(run_id)
        return handouts(store) if store else {}

    def _cached(self, key: str | None, read: Callable[[], T]) -> T:
        """A failure is kept too. The start or end of a run outdates everything, since sites ask just then."""
        inbox = self._inbox()
        play = inbox and (inbox.run_id, inbox.finished)
        with self._turn():
            now = time.monotonic()
            self._read = {name: x for name, x in self._read.items() if now < x[0] and x[1] == play}
            if key not in self._read:
                try:
                    value = read()
                except FleetgateError as error:
                    log.error("cannot hand out releases: %s", error)
                    value = None
                self._read[key] = (time.monotonic() + CACHE_SECONDS, play, value)
            if (value := self._read[key][2]) is None:
                raise PeerAwayError(_UNREADABLE)
            return cast(T, value)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """A read waits out an outage. Callers that queued behind it would take the threads that a round needs."""
        stuck = self._turn_began and time.monotonic() - self._turn_began > _PATIENCE_SECONDS
        if stuck or not self._lock.acquire(timeout=_PATIENCE_SECONDS):
            raise PeerAwayError(_UNREADABLE)
        try:
            self._turn_began = time.monotonic()
            yield
        finally:
            self._turn_began = 0.0
            self._lock.release()
