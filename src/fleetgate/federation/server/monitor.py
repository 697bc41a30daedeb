"""A copy of what the store says, kept fresh apart from play, so that a scrape or a probe never waits on the store."""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from cryptography import x509

from fleetgate.core.errors import FleetgateError, StorageError
from fleetgate.federation.config import RunConfig
from fleetgate.federation.config_file import stored_config
from fleetgate.federation.release_report import current_release
from fleetgate.federation.server.orders import current_order, failed_runs
from fleetgate.federation.trust_report import trust_report
from fleetgate.store.catalog import Catalog
from fleetgate.store.contents import round_record
from fleetgate.store.interface import RunStore, StoreDownError
from fleetgate.store.records import Order, Row, Status
from fleetgate.store.releases import Release, releases

_REFRESH_SECONDS = 1.0
_CERTIFICATE_SECONDS = 600.0
_LINGER_SECONDS = 900.0
log = logging.getLogger(__name__)


class RunView(NamedTuple):
    run_id: str
    config: RunConfig
    status: Status
    summaries: list[Row]
    clients: list[Row]  # of the last round
    releases: Sequence[Release] = ()
    release: Row | None = None  # as `show --json` has it
    trust: Row | None = None  # likewise
    documents: Sequence[str] = ()  # each decision by hand adds one


def _is_there(store: RunStore) -> bool:
    """A run that was deleted must not go on raising alerts."""
    try:
        store.status()
    except StoreDownError:
        raise
    except StorageError:
        return False
    return True


def _refreshed(store: RunStore, view: RunView | None) -> RunView:
    status, done = store.status(), store.rounds_done()
    if view is None or done < len(view.summaries):  # fewer after a restore
        view = RunView(store.header.run_id, stored_config(store.header), status, [], [])
    if fresh := store.summaries(len(view.summaries)):
        last = round_record(store, fresh[-1]["round"])
        view = view._replace(summaries=view.summaries + fresh, clients=last.clients)
    if (documents := store.documents()) != view.documents or fresh or not view.release:
        release = current_release(store, view.summaries, view.config)
        view = view._replace(releases=releases(store, view.summaries), release=release, documents=documents)
        view = view._replace(trust=trust_report(store, view.summaries, view.config))
    return view._replace(status=status)


class Monitor:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._store: RunStore | None = None
        self._inspected: float | None = None
        self._reported: set[str] = set()
        self.up = dict.fromkeys((connection.kind for connection in catalog.connections), False)
        self.certificates: dict[str, x509.Certificate] = {}
        self.orders: list[Order] = []
        self.failed: list[str] = []
        self.view: RunView | None = None
        self._previous: tuple[RunView, float] | None = None  # and when it gave way

    def recent_views(self) -> list[RunView]:
        """Also the run before, for a while. Its last round is a release test, which a scrape would otherwise miss."""
        previous = self._previous
        views = (previous[0] if previous and time.monotonic() - previous[1] < _LINGER_SECONDS else None, self.view)
        return list({view.run_id: view for view in views if view}.values())

    @property
    def ready(self) -> bool:
        return all(self.up.values())

    def follow(self, until: threading.Event) -> None:
        # Apart, since a read that meets an outage waits it out, and the pings must go on.
        threading.Thread(target=self._follow_run, args=(until,), daemon=True).start()
        while not until.is_set():
            self._ping()
            until.wait(_REFRESH_SECONDS)

    def _follow_run(self, until: threading.Event) -> None:
        while not until.is_set():
            with suppress(FleetgateError):  # play reports what is wrong with the store
                self._read()
            until.wait(_REFRESH_SECONDS)

    def _ping(self) -> None:
        for connection in self._catalog.connections:
            try:
                connection.ping(write=True)
            except FleetgateError as error:
                if connection.kind not in self._reported:
                    log.warning("%s", error)
                self._reported.add(connection.kind)
                self.up[connection.kind], self._inspected = False, None
            else:
                self._reported.discard(connection.kind)
                self.up[connection.kind] = True
        if self.ready and (self._inspected is None or time.monotonic() - self._inspected > _CERTIFICATE_SECONDS):
            self._inspected = time.monotonic()
            self._inspect()

    def _inspect(self) -> None:
        """Each check by itself, so that one that cannot be made does not cost the others."""
        for connection in self._catalog.connections:
            try:
                if certificate := connection.certificate():
                    self.certificates = self.certificates | {connection.kind.lower(): certificate}
            except FleetgateError as error:
                log.warning("cannot check when a certificate expires: %s", error)
        try:
            for risk in self._catalog.risks():
                log.warning("finished rounds could be lost: %s", risk)
        except FleetgateError as error:
            log.warning("cannot check whether finished rounds could be lost: %s", error)

    def _read(self) -> None:
        self.orders = self._catalog.orders()
        # One may since have been resumed elsewhere than on an aggregator.
        self.failed = self._catalog.still_failed(failed_runs(self.orders))
        order, view = current_order(self.orders), self.view
        if not (order and self._store and self._store.header.run_id == order.run_id and _is_there(self._store)):
            if self._store and view and _is_there(self._store):
                self._previous = (_refreshed(self._store, view), time.monotonic())
            self._store = self._catalog.find(order.run_id) if order else None
            self.view = view = None
        if self._store:
            self.view = _refreshed(self._store, view)
