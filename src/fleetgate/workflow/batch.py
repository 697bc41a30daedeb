"""The workers and the progress display of a study or a sweep, for the length of one command."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TextIO, TypeVar

from fleetgate.core import terminal
from fleetgate.core.errors import RunFailedError
from fleetgate.core.operation import OperationSettings
from fleetgate.core.processes import worker_count
from fleetgate.report.wording import duration
from fleetgate.study.execution.executor import Executor
from fleetgate.study.execution.local import LocalExecutor
from fleetgate.study.execution.progress import Progress
from fleetgate.study.execution.ray.executor import RayExecutor
from fleetgate.study.execution.runner import Runner
from fleetgate.study.folder import Workspace
from fleetgate.workflow.display import Meter

W = TypeVar("W", bound=Workspace)
_SECONDS_FOR_A_FORECAST = 10


class _Display(Progress):
    """A bar from the first progress until `close`, so that none runs across a question."""

    def __init__(self, stream: TextIO) -> None:
        self._meter, self._shown = Meter(stream), False
        self._seen = ("", "", 0.0)
        self._job = ("", 0.0, 0.0)  # its name, and the clock and the share when it was first seen

    def say(self, line: str) -> None:
        self._meter.say(line)

    def update(self, job: str, where: str, share_done: float) -> None:
        if (job, where, share_done) == self._seen:
            return
        self._seen = (job, where, share_done)
        if not self._shown:
            self.say("Working. A machine's first run also compiles and builds maps, for a few minutes.")
            self._shown = bool(self._meter.__enter__())
        if job != self._job[0] or share_done < self._job[2]:
            self._job = (job, time.monotonic(), share_done)
        elapsed, gained = time.monotonic() - self._job[1], share_done - self._job[2]
        known = gained > 0 and elapsed > _SECONDS_FOR_A_FORECAST
        left = f", {duration(elapsed * (1 - share_done) / gained)} left" if known else ""
        self._meter.update(f"{job}: {where}{left}", share_done, None, None)

    def close(self) -> None:
        if self._shown:
            self._meter.__exit__()
        self._shown = False


@contextmanager
def running(
    workspace: W,
    code_folders: Sequence[Path],
    limits: OperationSettings,
    workers: int | None,
    ray: str | None,
    stream: TextIO,
    how_to_go_on: str,
) -> Iterator[Runner[W]]:
    try:
        with ExitStack() as stack:
            executor: Executor = (
                RayExecutor(ray, code_folders, workers, limits) if ray else LocalExecutor(worker_count(workers), limits)
            )
            stack.callback(executor.halt)
            display = _Display(stream)
            stack.callback(display.close)
            yield Runner(workspace, executor, display)
    except KeyboardInterrupt:
        terminal.err(f"\nStopped. {how_to_go_on}")
        raise
    except RunFailedError as error:
        error.add_note(how_to_go_on)
        raise
