"""Playing runs on this machine. They share one pool of workers, so that no core waits for a round's stragglers."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress
from typing import Any, TypeVar

from fleetgate.core import approval
from fleetgate.core.operation import OperationSettings
from fleetgate.core.pool import WorkerPool
from fleetgate.federation.client.memory import ClientMemory
from fleetgate.federation.config import RunConfig
from fleetgate.federation.definition import note_environment
from fleetgate.federation.evaluator import PoolEvaluator
from fleetgate.federation.inprocess import hosting_clients
from fleetgate.federation.server.inbox import Inbox
from fleetgate.federation.server.runner import play_leased
from fleetgate.store.embedded import EmbeddedStore
from fleetgate.store.lifecycle import HaltedError
from fleetgate.study.execution.executor import CLIENT_STATE, Metered, Usage, metered
from fleetgate.study.plan.conditions import Conditions, conditions

log = logging.getLogger(__name__)
T = TypeVar("T")
_WORKERS_PER_RUN = 4


class _PausedError(HaltedError):
    """The run has as many rounds as were asked for."""


class _MeteredPool(WorkerPool):
    """One run's view of the shared pool, which counts what its jobs use."""

    def __init__(self, pool: WorkerPool, halted: threading.Event, on_usage: Callable[[Usage], None]) -> None:
        self._pool, self._halted, self._on_usage = pool, halted, on_usage

    def submit(
        self, function: Callable[..., T], *arguments: Any, on_steps: Callable[[int], None] | None = None
    ) -> Future[T]:
        if self._halted.is_set():
            raise HaltedError
        outer: Future[T] = Future()

        def pass_on(inner: Future[Metered[T]]) -> None:
            with suppress(CancelledError, InvalidStateError):
                if error := inner.exception():
                    outer.set_exception(HaltedError() if self._halted.is_set() else error)
                else:
                    self._on_usage(inner.result().usage)
                    outer.set_result(inner.result().result)

        inner = self._pool.submit(metered, approval.snapshot(), function, *arguments, on_steps=on_steps)
        inner.add_done_callback(pass_on)
        outer.add_done_callback(lambda _: inner.cancel())
        return outer


class LocalExecutor:
    name = "local"

    def __init__(self, workers: int, limits: OperationSettings | None = None) -> None:
        self.workers, self.runs_at_once = workers, 2 + workers // _WORKERS_PER_RUN
        self._pool, self._halted = WorkerPool(workers, limits), threading.Event()
        self._inboxes: set[Inbox] = set()
        self._lock = threading.Lock()

    def conditions(self) -> Conditions:
        return conditions()

    def play(
        self,
        store: EmbeddedStore,
        config: RunConfig,
        until: int,
        on_usage: Callable[[Usage], None],
        memory: ClientMemory | None = None,
    ) -> None:
        inbox, share = Inbox(store.header.run_id, config, local=True), _MeteredPool(self._pool, self._halted, on_usage)
        player = threading.current_thread()

        def on_progress(progress: dict[str, Any]) -> None:
            if threading.current_thread() is player and progress["round"] >= until:
                raise _PausedError

        with self._lock:
            if self._halted.is_set():
                raise HaltedError
            self._inboxes.add(inbox)
        try:
            if memory is None:  # on Ray the driver keeps the multipliers, and records the node's environment
                memory = ClientMemory(store.folder / CLIENT_STATE)
                if warning := note_environment(store):
                    log.warning("%s: %s", store.header.run_id, warning)
            with suppress(_PausedError), store.lease() as lease, hosting_clients(inbox, share, memory):
                play_leased(store, lease, config, inbox, PoolEvaluator(config, share), on_progress)
        finally:
            with self._lock:
                self._inboxes.remove(inbox)

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[Metered[T]]:
        return self._pool.submit(metered, approval.snapshot(), function, *arguments)

    def halt(self) -> None:
        with self._lock:
            self._halted.set()
            for inbox in self._inboxes:
                inbox.halt(HaltedError())
        self._pool.close()
