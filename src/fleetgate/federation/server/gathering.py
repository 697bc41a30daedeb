"""One question to the clients: who has answered, who is still missing, and who is left out."""

import math
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from statistics import median

from fleetgate.core.errors import FleetgateError
from fleetgate.federation.interfaces import Absence


@dataclass
class Gathering:
    """Such as a round's training, or a stage of masking. Its owner holds the lock."""

    missing: set[int]
    quorum: int  # the fewest answers with which it may close
    left_out: dict[int, Absence] = field(default_factory=dict)
    taken: set[int] = field(default_factory=set)  # those who were handed it
    error: FleetgateError | None = None
    open: bool = True
    began: float = field(default_factory=time.monotonic)
    _seconds: list[float] = field(default_factory=list)  # that each answer took

    def answered(self, client: int) -> None:
        self.missing.remove(client)
        self._seconds.append(time.monotonic() - self.began)

    def leave_out(self, clients: Collection[int], why: Absence) -> None:
        self.left_out |= dict.fromkeys(self.missing.intersection(clients), why)
        self.missing.difference_update(clients)

    @property
    def has_quorum(self) -> bool:
        return len(self._seconds) >= self.quorum

    @property
    def can_have_quorum(self) -> bool:
        return len(self._seconds) + len(self.missing) >= self.quorum

    def pace(self) -> tuple[float, float]:
        """When it had its quorum, and the median seconds of those answers. Later ones must not stretch the wait."""
        if not self.has_quorum:
            return math.inf, 0.0
        return self.began + self._seconds[self.quorum - 1], median(self._seconds[: self.quorum])
