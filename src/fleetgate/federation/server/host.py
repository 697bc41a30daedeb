"""An aggregator's play of one run at a time, which other threads can watch and halt."""

import threading
from collections.abc import Callable
from typing import Any, Protocol

from fleetgate.core.errors import FleetgateError
from fleetgate.federation.config import RunConfig
from fleetgate.federation.interfaces import Evaluator
from fleetgate.federation.server.inbox import Inbox
from fleetgate.federation.server.runner import play_leased
from fleetgate.privacy.messages import Signer
from fleetgate.store.interface import Lease, LeaseLostError, RunStore
from fleetgate.store.lifecycle import HaltedError


class HaltableEvaluator(Evaluator, Protocol):
    def halt(self, error: FleetgateError) -> None:
        """Make the current call, and every later one, raise this."""


class Host:
    def __init__(
        self,
        new_evaluator: Callable[[RunConfig], HaltableEvaluator],
        on_progress: Callable[[dict[str, Any] | None], None] = lambda _: None,
        signer: Signer | None = None,
    ) -> None:
        """`on_progress` is called with None when play ends."""
        self._new_evaluator, self._on_progress, self._signer = new_evaluator, on_progress, signer
        self._lock = threading.Lock()
        self._evaluator: HaltableEvaluator | None = None
        self.closing = threading.Event()
        self.inbox: Inbox | None = None  # kept after its run ends, to tell the sites so
        self.progress: dict[str, Any] | None = None

    def play(self, store: RunStore, lease: Lease, config: RunConfig, *, local: bool = False) -> None:
        inbox, evaluator = Inbox(store.header.run_id, config, self._signer, local=local), self._new_evaluator(config)
        with self._lock:
            if self.closing.is_set():
                raise HaltedError
            self.inbox, self._evaluator = inbox, evaluator
        try:
            play_leased(store, lease, config, inbox, evaluator, self._note)
        except LeaseLostError:
            self.inbox = None
            raise
        finally:
            self._evaluator = None
            self._note(None)
            # When another aggregator will go on with the run, the sites must keep their work.
            if self.closing.is_set():
                self.inbox = None
            elif self.inbox:
                inbox.finish()

    def halt(self, error: FleetgateError) -> None:
        """End the current run, if there is one, with this error."""
        with self._lock:
            inbox, evaluator = self.inbox, self._evaluator
            if inbox and evaluator:
                inbox.halt(error)
                evaluator.halt(error)

    def close(self) -> None:
        self.closing.set()
        self.halt(HaltedError())

    def _note(self, progress: dict[str, Any] | None) -> None:
        self.progress = progress
        self._on_progress(progress)
