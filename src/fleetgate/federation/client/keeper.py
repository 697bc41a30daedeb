"""Keeping a site's releases up to date, on a thread of its own, so that no failure here costs training."""

import hashlib
import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import Protocol

from fleetgate.core.errors import RunFailedError, reason_for
from fleetgate.core.files import writing
from fleetgate.federation.client.handout import Handout, Handouts
from fleetgate.federation.client.shelf import Shelf, Slot, standing
from fleetgate.policy.model import decode_model

FOLLOWED_RUNS = 3
_RETRY_SECONDS = 10.0
_LEAST_PAUSE_SECONDS = 0.25
log = logging.getLogger(__name__)


class ReleaseSource(Protocol):
    def releases(self, run_id: str, client_ids: Sequence[int]) -> Handouts: ...

    def release_model(self, run_id: str, client_id: int, sha256: str) -> bytes: ...


class Keeper:
    def __init__(self, source: ReleaseSource, shelf: Shelf, client_ids: Collection[int]) -> None:
        self._source, self._shelf, self._client_ids = source, shelf, client_ids
        self._joined: dict[str, tuple[datetime, Sequence[int]]] = {}  # until that is on disk
        self._wake, self._stopped = threading.Event(), threading.Event()
        self._troubles: set[str] = set()
        self._said: set[str] = set()

    def joined(self, run_id: str, client_ids: Sequence[int]) -> None:
        self._joined[run_id] = (datetime.now(UTC), client_ids)
        self.ask_now()

    def ask_now(self) -> None:
        self._wake.set()

    @contextmanager
    def following(self, seconds: float) -> Iterator[None]:
        def follow() -> None:
            while not self._stopped.is_set():
                self._wake.clear()
                self._wake.wait(seconds if self.refresh() else min(seconds, _RETRY_SECONDS))
                self._stopped.wait(_LEAST_PAUSE_SECONDS)

        threading.Thread(target=follow, daemon=True).start()
        try:
            yield
        finally:
            self._stopped.set()
            self._wake.set()

    def refresh(self) -> bool:
        """Ask once about each run that is followed. Returns whether all went well, and never raises."""
        self._said, self._troubles = self._troubles, set()
        with self._surviving(), writing(self._shelf.folder):
            self._shelf.folder.mkdir(exist_ok=True)  # by which `site-status` knows a site's folder
        for run_id in list(self._joined):
            with self._surviving():
                when, clients = self._joined[run_id]
                for client in clients:
                    self._shelf.slot(run_id, client).update(joined=when)
                del self._joined[run_id]
        with self._surviving():
            for run_id, slots in self._followed().items():
                with self._surviving():
                    self._refresh_run(run_id, slots)
        return not self._troubles

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if (trouble := reason_for(error)) not in self._said | self._troubles:
                log.warning("the kept releases stay as they are: %s", trouble)
            self._troubles.add(trouble)

    def _followed(self) -> dict[str, list[Slot]]:
        """Each client's newest runs, and however old it is, the one whose release it would use."""
        by_run = defaultdict(list)
        for client, slots in self._shelf.slots().items():
            release, newer = standing(slots)
            for place, slot in enumerate(slots if client in self._client_ids else ()):
                if place < FOLLOWED_RUNS or slot is release or (slot in newer and slot.damage):
                    by_run[slot.run_id].append(slot)
        return by_run

    def _refresh_run(self, run_id: str, slots: list[Slot]) -> None:
        answers = self._source.releases(run_id, [slot.client_id for slot in slots])
        latest: dict[str, bytes] = {}  # clients mostly share one model

        def fetch(client: int, sha256: str) -> bytes:
            if sha256 not in latest:
                data = self._source.release_model(run_id, client, sha256)
                if hashlib.sha256(data).hexdigest() != sha256:
                    raise RunFailedError(f"the release that arrived does not match its hash, {sha256}")
                latest.clear()
                latest[sha256] = decode_model(data, "from the aggregator").file()
            return latest[sha256]

        for slot in slots:
            with self._surviving():
                _take(slot, answers[slot.client_id], partial(fetch, slot.client_id))


def _take(slot: Slot, answer: Handout | str, fetch: Callable[[str], bytes]) -> None:
    kept = slot.intact
    if isinstance(answer, str):
        if slot.note and slot.note.unconfirmed != answer:  # a damaged note must go on saying so
            slot.update(unconfirmed=answer)
    elif kept and kept.handout.model_sha256 == answer.model_sha256:
        confirmed = kept.model_copy(update={"handout": answer, "confirmed": datetime.now(UTC)})
        slot.update(kept=confirmed, arriving=None, unconfirmed=None)
    elif kept and kept.handout.round is not None and answer.rounds_done <= kept.handout.round and not answer.decided:
        # A store that was lost or restored plays the run again, under the same id.
        slot.update(unconfirmed=f"its copy of the run has not reached round {kept.handout.round}")
    else:
        slot.put(answer, fetch(answer.model_sha256))
        about = {"run_id": slot.run_id, "client_id": slot.client_id, "round": answer.round, "how": answer.how}
        log.info("kept the starting model" if answer.round is None else "kept a release", extra=about)
