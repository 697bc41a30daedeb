"""Where a server's clients meet: who has joined, what they wait for, and who has gone silent."""

import secrets
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from enum import IntEnum

from fleetgate.core.errors import InputError, RunFailedError, unknown
from fleetgate.coupling.alignment import Alignment, Stamps, align
from fleetgate.coupling.config import CouplingConfig
from fleetgate.coupling.problem import Rows, Timeline
from fleetgate.coupling.server import Server, source_lists
from fleetgate.federation.interfaces import PeerAwayError

Say = Callable[[str], None]
_POLL_SECONDS, _SILENT_SECONDS, _FAREWELL_SECONDS = 1.0, 10.0, 5.0


class Stage(IntEnum):
    """As in the proto file."""

    JOINED = 0
    ALIGNED = 1
    INTRODUCED = 2
    STORED = 3


class Meeting:
    """A client is known by its certificate's id. Its `number` in the fit is its place among the names."""

    def __init__(self, config: CouplingConfig, ids: Mapping[str, int], say: Say = lambda _: None) -> None:
        self.config, self.ids, self.names, self._say = config, ids, list(ids), say
        source_lists(config, self.names)  # a mistyped name is refused before anyone waits
        self._changed, self._stage, self._over = threading.Condition(), Stage.JOINED, False
        self._tickets: dict[int, str] = {}  # by id
        self._nonce = secrets.token_hex(4)
        self._heard = [time.monotonic()] * len(ids)
        self._told: set[int] = set()
        self._alignment: Alignment | None = None
        self._server: Server | None = None
        self.stamps: dict[str, Stamps] = {}
        self.run_id = ""

    @property
    def server(self) -> Server:
        if not self._server:
            raise InputError("the clients' times are not aligned yet")
        return self._server

    def id_of(self, name: str) -> int:
        if name not in self.ids:
            raise unknown("client", name[:200], self.names)
        return self.ids[name]

    def join(self, name: str) -> str:
        """A ticket, by which this server tells its client from one that began with another, or that was replaced."""
        with self._changed:
            self._check_open()
            self._say(f"{name} has joined{' again' * (self.ids[name] in self._tickets)}")
            self._tickets[self.ids[name]] = ticket = self._nonce + secrets.token_hex(4)
            self._hear(self.ids[name], ticket)
        return ticket

    @contextmanager
    def turn(self, client_id: int, ticket: str) -> Iterator[int]:
        """One call at a time works on the fit. Yields the client's number."""
        with self._changed:
            number = self._hear(client_id, ticket)
            self._check_open()
            try:
                yield number
            except InputError as error:  # or else this end would see only that the client fell silent
                self._say(f"Refused a call of {self.names[number]}: {error}")
                raise
            if self._server and len(self._server.states) == len(self.ids):
                self._stage = Stage.INTRODUCED
            self._changed.notify_all()

    def reached(self, client_id: int, ticket: str, stage: int) -> bool:
        """Waits a moment for it. A sign of life, which asks for JOINED, does not wait for another's turn."""
        number = self._hear(client_id, ticket)
        if stage == Stage.JOINED:
            return True
        with self._changed:
            reached = self._changed.wait_for(lambda: self._stage >= stage, _POLL_SECONDS)
            if reached and stage == Stage.STORED:
                self._told.add(number)
                self._changed.notify_all()
        return reached

    def rows(self, number: int) -> Rows:
        if not (self._alignment and self.names[number] in self.stamps):
            raise InputError("the clients' times are not aligned yet")
        return self._alignment.rows(self.stamps[self.names[number]])

    def begin(self, timeline: Timeline) -> None:
        with self._changed:
            self._server, self._stage = Server(self.config, timeline, self.names), Stage.ALIGNED
            self._changed.notify_all()

    def hold(self, patience: float) -> list[str]:
        """Align the clients' times, and wait until they have all trained. Returns notes on the times."""
        with self._changed:
            self._wait_for(lambda: [self.names.index(name) for name in self.stamps], patience)
            stamps = {name: self.stamps[name] for name in self.names}
            self._alignment = alignment = align(stamps, self.config.train_share)
            self._say(f"Training on {len(alignment.shared.times):,} shared times")
            self.begin(alignment.timeline)
            self._wait_for(lambda: self.server.accounts, patience)
            self._over = True
        return list(alignment.notes(stamps))

    def end(self, run_id: str) -> None:
        """Tell the clients that the fit is stored."""
        with self._changed:
            self.run_id, self._stage = run_id, Stage.STORED
            self._changed.notify_all()
            self._changed.wait_for(lambda: len(self._told) == len(self.ids), _FAREWELL_SECONDS)

    def _check_open(self) -> None:
        if self._over:
            raise PeerAwayError("its fit is over")

    def _hear(self, client_id: int, ticket: str) -> int:
        if client_id not in self._tickets or not ticket.startswith(self._nonce):
            raise PeerAwayError("it has begun another fit, which this client has not joined")
        number = list(self.ids.values()).index(client_id)
        if ticket != self._tickets[client_id]:
            raise InputError(f"another process has joined as {self.names[number]}, and takes this one's place")
        self._heard[number] = time.monotonic()
        return number

    def _wait_for(self, done: Callable[[], Collection[int]], patience: float) -> None:
        warned: set[str] = set()
        while owing := [number for number in range(len(self.ids)) if number not in done()]:
            silences = {self._absence(number): time.monotonic() - self._heard[number] for number in owing}
            if lost := [who for who, seconds in silences.items() if seconds > patience]:
                raise RunFailedError(
                    f"for {patience:g} s, {' and '.join(lost)}. No fit was stored or changed. "
                    "Start `coupling join` there, and this command again; --wait gives it longer"
                )
            silent = {who for who, seconds in silences.items() if seconds > _SILENT_SECONDS}
            for who in sorted(silent - warned):
                self._say(f"Waiting up to {patience:g} s, since {who}")
            warned = silent
            self._changed.wait(_POLL_SECONDS)

    def _absence(self, number: int) -> str:
        name, client_id = list(self.ids.items())[number]
        return f"client {name} (id {client_id}) has {'been silent' if client_id in self._tickets else 'not joined'}"
