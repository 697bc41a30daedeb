"""Where a study's work is done: on local processes, or on a Ray cluster. Results do not depend on which."""

import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from fleetgate.core import approval
from fleetgate.core.errors import RunFailedError
from fleetgate.federation.config import RunConfig
from fleetgate.store.embedded import EmbeddedStore
from fleetgate.study.plan.conditions import Conditions

T = TypeVar("T")
CLIENT_STATE = "clients"
_RSS_PER_MB = 2**20 if sys.platform == "darwin" else 2**10


class NodeLostError(RunFailedError):
    """The machine that played a run went away. The run goes on elsewhere from its last finished round."""


class Usage(NamedTuple):
    cpu_seconds: dict[str, float]  # by the name of the job's function
    peak_mb: float  # of one worker

    def plus(self, other: "Usage") -> "Usage":
        names = self.cpu_seconds | other.cpu_seconds
        seconds = {name: self.cpu_seconds.get(name, 0.0) + other.cpu_seconds.get(name, 0.0) for name in names}
        return Usage(seconds, max(self.peak_mb, other.peak_mb))


class Metered(NamedTuple, Generic[T]):
    result: T
    usage: Usage


def metered(approvals: str | None, function: Callable[..., T], *arguments: Any) -> Metered[T]:
    """Runs in a worker, which may have started before the user's code was approved."""
    approval.adopt(approvals)
    started = time.process_time()
    result = function(*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _RSS_PER_MB
    return Metered(result, Usage({function.__name__: time.process_time() - started}, peak))


class Executor(Protocol):
    name: str  # recorded with each attempt
    workers: int  # cores at work at once
    runs_at_once: int

    def conditions(self) -> Conditions:
        """Of the machines that do the work, which must all be alike."""

    def play(self, store: EmbeddedStore, config: RunConfig, until: int, on_usage: Callable[[Usage], None]) -> None:
        """Return once the run is final, or has `until` rounds if that is short of its end. Called from many threads.

        `on_usage` is given what each job used. Raises HaltedError after `halt`.
        """

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[Metered[T]]:
        """Call a pure, module-level function on a worker."""

    def halt(self) -> None:
        """Drop all work, for good. Finished rounds are kept."""
