"""When each client was last heard from and how often it was late, and so how long a gathering stays open for it."""

import math
import time
from collections.abc import Collection, Sequence
from typing import Literal

from fleetgate.core.errors import InputError
from fleetgate.federation.interfaces import Absence, Liveness
from fleetgate.federation.server.gathering import Gathering

_MAX_NAMED = 20
_QUIET_SECONDS = 30  # several heartbeats
_USUAL, _AT_WORK = 3, 10  # in times of the median client


def patience(typical: float, least: float, *, at_work: bool, rounds_missed: int) -> float:
    """Seconds to wait for one client, from when enough others have answered.

    One that was late in the last round too must not cost every round a minute. It is waited for only while it is at
    work, and in full only after 1, 2, 4, 8 and so on rounds.
    """
    if not rounds_missed or (at_work and rounds_missed.bit_count() == 1):
        return max(least, (_AT_WORK if at_work else _USUAL) * typical)
    return _USUAL * typical if at_work else 0.0


class Attendance:
    """Its owner holds the lock."""

    def __init__(self, scenarios: Sequence[str], least_wait: float | Literal["deadline"], *, local: bool) -> None:
        self._scenarios, self._least_wait, self._local = scenarios, least_wait, local
        self._began = time.monotonic()
        self._last_heard: dict[int, float] = {}
        self._rounds_missed: dict[int, int] = {}  # in a row, by being late

    def heard(self, clients: Sequence[int]) -> None:
        if unknown := [client for client in clients if not 0 <= client < len(self._scenarios)]:
            raise InputError(f"this run has clients 0 to {len(self._scenarios) - 1}, and no client {unknown[0]}")
        self._last_heard |= dict.fromkeys(clients, time.monotonic())

    def liveness(self, awaited: Collection[int]) -> list[Liveness]:
        now = time.monotonic()
        return [
            Liveness(now - self._last_heard.get(client, self._began), client in self._last_heard, client in awaited)
            for client in range(len(self._scenarios))
        ]

    def closing_time(self, gathering: Gathering, shortest: float) -> float:
        """Once it has its quorum, it stays open for `shortest` seconds, even for clients that are always late."""
        least, (since, typical) = self._least_wait, gathering.pace()
        if least == "deadline" or since == math.inf:
            return math.inf
        heard_since = time.monotonic() - _QUIET_SECONDS
        at_work = {client for client in gathering.missing & gathering.taken if self._last_heard[client] > heard_since}
        if self._local and at_work:
            return math.inf
        waits = [
            patience(typical, least, at_work=client in at_work, rounds_missed=self._rounds_missed.get(client, 0))
            for client in gathering.missing
        ]
        return since + max(*waits, min(least, shortest))

    def leave_out_the_late(self, gathering: Gathering) -> None:
        self._rounds_missed |= {client: self._rounds_missed.get(client, 0) + 1 for client in gathering.missing}
        gathering.leave_out(set(gathering.missing), Absence("late"))

    def note_punctual(self, clients: Collection[int]) -> None:
        self._rounds_missed = {client: n for client, n in self._rounds_missed.items() if client not in clients}

    def name(self, client: int) -> str:
        return f"client {client} ({self._scenarios[client]})"

    def absentees(self, gathering: Gathering) -> list[str]:
        """The longest silent first."""
        missing = sorted(gathering.missing, key=lambda client: (self._last_heard.get(client, -math.inf), client))
        named = [self._absentee(client) for client in missing[:_MAX_NAMED]]
        if len(missing) > _MAX_NAMED:
            named.append(f"{len(missing) - _MAX_NAMED} more")
        return named

    def _absentee(self, client: int) -> str:
        if client not in self._last_heard:
            return f"{self.name(client)}, never heard from"
        return f"{self.name(client)}, last heard from {time.monotonic() - self._last_heard[client]:.0f} s ago"
