"""Progress: a live bar on a terminal or in a notebook, and plain lines anywhere else."""

import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self, TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskProgressColumn, TextColumn

from fleetgate.core.errors import StorageError
from fleetgate.core.terminal import escaped, one_line
from fleetgate.report.blocks import Lines
from fleetgate.report.terminal import to_text
from fleetgate.report.wording import Data, duration
from fleetgate.store.interface import RunStore

_REFRESH_SECONDS = 0.25
_PLAIN_LINE_SECONDS = 15
_LAST_LOOK_SECONDS = 5


class Meter:
    """One job's progress."""

    def __init__(self, stream: TextIO) -> None:
        self._console = Console(
            file=stream, markup=False, highlight=False, emoji=False, soft_wrap=True, force_jupyter=False
        )
        self._in_notebook = Console().is_jupyter and stream in (sys.stdout, sys.stderr)
        self._live = stream.isatty() and not (self._console.is_dumb_terminal or self._in_notebook)
        self._bar = Progress(
            *(SpinnerColumn(), BarColumn(bar_width=12), TaskProgressColumn()),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("starting", total=1)
        self._last_line = time.monotonic()
        self._output: Any = None  # in a notebook

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        elif self._in_notebook:
            # Rich's own live display would need ipywidgets.
            from IPython.display import display

            self._output = display(self._bar, display_id=True)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live:
            self._bar.stop()
        elif self._output:
            self._output.update({"text/plain": ""}, raw=True)

    def say(self, line: str) -> None:
        self._console.print(escaped(line))

    def update(self, what: str, share_done: float, steps_per_second: float | None, seconds_left: float | None) -> None:
        what = one_line(what)
        if steps_per_second is not None and seconds_left is not None:
            what += f", {steps_per_second:,.0f} steps/s, {duration(seconds_left)} left"
        self._bar.update(self._task, description=what, completed=share_done)
        if self._live or time.monotonic() - self._last_line < (
            _REFRESH_SECONDS if self._output else _PLAIN_LINE_SECONDS
        ):
            return
        self._last_line = time.monotonic()
        if self._output:
            self._output.update(self._bar)
        else:
            self.say(f"  {share_done:4.0%} {what}")

    def count(self, part: str, done: int, parts: int) -> None:
        self.update(f"{part} {done} of {parts}", done / parts, None, None)


class Tally(Meter):
    """The progress of a job made of a known number of like parts."""

    def __init__(self, stream: TextIO, part: str, parts: int) -> None:
        super().__init__(stream)
        self._part, self._parts, self._started = part, parts, time.monotonic()
        self.finished = self._steps = 0

    def add(self, steps: int) -> None:
        self.finished += 1
        self._steps += steps
        elapsed, share = time.monotonic() - self._started, self.finished / self._parts
        self.update(
            f"{self._part} {self.finished} of {self._parts}", share, self._steps / elapsed, elapsed / share - elapsed
        )


class RunDisplay(Meter):
    """Follows a run from a thread of its own, and prints what `describe` says of each finished round."""

    def __init__(
        self,
        store: RunStore,
        stream: TextIO,
        describe: Callable[[Data], Lines] | None,
        on_round: Callable[[], None] | None,
    ) -> None:
        super().__init__(stream)
        self._store, self._shown, self._on_round = store, store.rounds_done(), on_round
        self._stale, self._describe = store.progress(), describe
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        self._stop.set()
        self._thread.join(_LAST_LOOK_SECONDS)  # it may be waiting for a store that is away
        super().__exit__()

    def _follow(self) -> None:
        stopping = False
        while not stopping:
            stopping = self._stop.wait(_REFRESH_SECONDS)
            with suppress(StorageError):  # the run itself reports what is wrong with its store
                self._refresh()

    def _refresh(self) -> None:
        for summary in self._store.summaries(self._shown):
            if self._describe:
                self.say(to_text([self._describe(summary)]))
            self._shown += 1
            if self._on_round:
                self._on_round()
        progress = self._store.progress()
        if progress and progress != self._stale:
            what = f"round {progress['round']}: {progress['phase']}"
            self.update(what, progress["share_done"], progress["steps_per_second"], progress["seconds_left"])
