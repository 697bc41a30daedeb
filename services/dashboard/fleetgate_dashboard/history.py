"""What spans a run's rounds, read once and then only added to."""

import threading
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from fleetgate.audit.report import stored_report, stored_verdict
from fleetgate.core.errors import InputError, StorageError
from fleetgate.core.terminal import escaped
from fleetgate.federation.arms import ARMS
from fleetgate.federation.client.site import HEARTBEAT_SECONDS
from fleetgate.federation.config import RunConfig
from fleetgate.federation.config_file import stored_config
from fleetgate.sim.driving.task import DrivingTask
from fleetgate.store.embedded import EmbeddedStore
from fleetgate.store.interface import RunStore, StoreDownError
from fleetgate.store.records import Row, Status
from fleetgate.store.verdicts import fingerprints, plan_fingerprint
from fleetgate_dashboard.library import Library
from fleetgate_dashboard.problems import UNREADABLE

T = TypeVar("T")
CLIENT_SERIES = (
    *("weight", "p", "gate", "score", "lambda_local", "d", "sr", "cr", "v", "ema_s", "ema_c", "ema_v"),
    *("size_ratio", "drift_ratio", "clip_factor", "drift_factor", "haste_factor"),
    *("misreported", "misreported_allowed", "weight_cap"),
)
SILENT_SECONDS = 4 * HEARTBEAT_SECONDS
_ROUNDS_AT_ONCE = 25
_RUNS_READ_AHEAD = 4
_RECHECK_SECONDS = 60


class _PerRound(Generic[T]):
    """Something of each round. It is read afresh if the rounds that it came from were changed or taken back."""

    def __init__(self, read: Callable[[RunStore, int], list[tuple[Row, T]]]) -> None:
        self._read, self._lock = read, threading.Lock()
        self._items: list[T] = []
        self._last: list[Row] = []
        self._stamp = 0

    def current(self, store: RunStore, stamp: int) -> list[T]:
        with self._lock:
            held = len(self._items)
            tail = store.summaries(held - 1) if held else []
            if tail[:1] != self._last or (len(tail) == 1 and stamp != self._stamp):
                self._items, self._last = [], []
            added = self._read(store, len(self._items)) if len(tail) > 1 or not self._items else []
            if added:
                self._items, self._last = [*self._items, *(item for _, item in added)], [added[-1][0]]
            self._stamp = stamp
            return self._items


def _read_summaries(store: RunStore, start: int) -> list[tuple[Row, Row]]:
    return [(summary, summary) for summary in store.summaries(start)]


def _read_clients(store: RunStore, start: int) -> list[tuple[Row, NDArray[np.float64]]]:
    clients = store.header.config["clients"]
    shape, read = (clients if isinstance(clients, int) else len(clients), len(CLIENT_SERIES)), []
    while records := store.rounds(start, start + _ROUNDS_AT_ONCE, ("client_id", *CLIENT_SERIES)):
        for round_, record in enumerate(records, start):
            if record.round != round_:
                raise StorageError(f"round {round_} of {store.name} is missing")
            table = np.full(shape, np.nan)
            values = [[row.get(name) for name in CLIENT_SERIES] for row in record.clients]
            table[[row["client_id"] for row in record.clients]] = np.array(values, dtype=np.float64)
            read.append((record.summary, table))
        start += len(records)
    return read


def stalled_seconds(store: RunStore, status: Status) -> float | None:
    """How long a running run's process has been silent, if that is too long."""
    # In Redis, a frozen process's lease lapses by itself.
    if status.state != "running" or not isinstance(store, EmbeddedStore):
        return None
    age = store.progress_age()
    return age if age > SILENT_SECONDS else None


def listed_row(key: str, name: str, store: RunStore, status: Status) -> Row:
    """What the list of runs says of a run of any kind."""
    about = {"key": key, "name": name, "kind": store.header.kind, "run_id": store.header.run_id}
    return about | {
        "created": store.header.created,
        "status": status.state,
        "reason": status.reason and escaped(status.reason),
    }


class Run:
    """A stored run, for the length of one request."""

    def __init__(self, cache: "RunCache", key: str, name: str, store: RunStore) -> None:
        self.key, self.name, self.store, self._cache = key, name, store, cache
        # A folder may be emptied, and filled with another run.
        self._identity = (key, store.header.created, store.header.config_sha256)
        if store.header.kind != "federation":
            raise InputError(f"the run {name} is a {store.header.kind} run; the list of runs leads to it")
        try:
            self.config: RunConfig = stored_config(store.header)
        except InputError as error:
            raise StorageError(f"{name} is damaged, or from a later Fleetgate: {error}") from None

    def summaries(self) -> list[Row]:
        return self._cache.summaries(self._identity).current(self.store, self._cache.library.stamp(self.store))

    def client_series(self) -> list[NDArray[np.float64]]:
        """For each round, a row for each client id and a column for each of CLIENT_SERIES. NaN stands for null."""
        return self._cache.client_series(self._identity).current(self.store, self._cache.library.stamp(self.store))

    def driving(self) -> DrivingTask | None:
        """The task, if each client drives in a world of its own. A pooled learner drives in them all."""
        task = self.config.build_task() if self.config.task == "driving" else None
        return task if isinstance(task, DrivingTask) and not self.config.find_arm().pooled else None

    def vehicles(self) -> list[str]:
        """Each client's class. Empty where `driving` is None."""
        return [car.vehicle_class for car in task.cars()] if (task := self.driving()) else []

    def check_client(self, client: int) -> None:
        if not 0 <= client < self.config.client_count:
            raise InputError(f"there is no client {client}: the run has clients 0 to {self.config.client_count - 1}")

    def live(self, status: Status) -> Row:
        """The progress of a running run; or `stalled_seconds`, if what it last said is too old to repeat."""
        if status.state != "running":
            return {}
        stalled = stalled_seconds(self.store, status)
        return {"stalled_seconds": stalled} if stalled else self.store.progress() or {}

    def audit(self) -> Row | None:
        """The stored report, which is outdated wherever `fleetgate show` says so."""
        report = stored_report(self.store)
        if report is None:
            return None
        # The check reads every round, so its result is kept until the run or the report is written to. A running
        # run is written to all the time, and Redis and S3 do not tell, so those are checked by the clock.
        running = self.store.status().state == "running"
        version: Hashable = time.monotonic() // _RECHECK_SECONDS
        if not running:
            stamp = self._cache.library.stamp(self.store) or version
            version = stamp, report.get("audited"), tuple(fingerprints(report)), plan_fingerprint(self.store)
        changed = self._cache.changed_since_audit(self._identity, version)
        verdict = "outdated" if changed and report["verdict"] != "failed" else report["verdict"]
        return report | {"verdict": verdict, "changed": changed}


class ListedRun(NamedTuple):
    created: str
    key: str
    name: str
    run_id: str
    kind: str = "federation"
    arm_alias: str = ""


def _alias(config: Row) -> str:
    """From the stored config as it is, since checking every run's would slow the list. A user's arm has none."""
    arm = str(config.get("arm"))
    return ARMS[arm].alias if arm in ARMS and arm not in config.get("arms", ()) else ""


class RunCache:
    """Opens runs, and remembers the history of those that were looked at last."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self.summaries = lru_cache(256)(lambda identity: _PerRound(_read_summaries))
        self.client_series = lru_cache(8)(lambda identity: _PerRound(_read_clients))
        self.changed_since_audit = lru_cache(4096)(lambda identity, version: self._changed_since_audit(identity[0]))

    def _changed_since_audit(self, key: str) -> str | None:
        verdict = stored_verdict(self.library.open(key).store, every_round=True)
        return verdict["changed"] if verdict else None

    def open(self, key: str) -> Run:
        return Run(self, *self.library.open(key))

    def newest_first(self) -> list[ListedRun]:
        listed = []
        for key, name in self.library.names().items():
            try:
                header = self.library.open(key).store.header
                alias = _alias(header.config)
                listed.append(ListedRun(str(header.created), key, name, header.run_id, header.kind, alias))
            except StoreDownError:
                raise
            except UNREADABLE:
                listed.append(ListedRun("", key, name, ""))  # opening it says why
        return sorted(listed, reverse=True)

    def read_ahead(self) -> None:
        """The runs that are likeliest to be looked at first."""
        with suppress(*UNREADABLE):  # the request that needs one will say what is wrong
            for listed in [run for run in self.newest_first() if run.kind == "federation"][:_RUNS_READ_AHEAD]:
                run = self.open(listed.key)
                run.summaries()
                run.client_series()
