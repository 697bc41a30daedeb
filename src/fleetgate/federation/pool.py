"""A pool of simulator processes. Jobs are pure, so one whose worker dies is simply run again."""

import logging
import queue
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, Self, TypeVar

import psutil

from fleetgate import processes
from fleetgate.errors import InputError, RunFailedError

T = TypeVar("T")
DEFAULT_MEMORY_MB = 1500
_TRIES = 3
log = logging.getLogger(__name__)


class _Job(NamedTuple):
    future: Future[Any]
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    on_steps: Callable[[int], None] | None


class _Worker:
    """One process, reached over a socket pair that nobody else can open."""

    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = processes.spawn(
                "fleetgate.federation.worker", [str(theirs.fileno())], pass_fds=[theirs.fileno()]
            )
        self._connection = Connection(ours.detach())

    def run(self, job: _Job) -> tuple[str, Any]:
        """("result", value), ("error", exception), or ("died", None)."""
        try:
            self._connection.send((job.function, job.arguments))
            while (message := self._connection.recv())[0] == "steps":
                if job.on_steps:
                    job.on_steps(message[1])
        except (EOFError, OSError):
            return "died", None
        return message[0], message[1]

    def memory_mb(self) -> float:
        try:
            return psutil.Process(self.process.pid).memory_info().rss / 2**20
        except psutil.Error:
            return 0.0

    def close(self) -> None:
        processes.end(self.process)
        self._connection.close()


class WorkerPool:
    """Workers start on demand. One that has grown past `memory_mb` is replaced between jobs."""

    def __init__(self, workers: int, memory_mb: int = DEFAULT_MEMORY_MB) -> None:
        if workers < 1:
            raise InputError(f"a pool needs at least one worker, not {workers}")
        self.memory_mb = memory_mb
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._workers: dict[int, _Worker] = {}
        self._lock = threading.Lock()
        self._closed = False
        self._threads = [threading.Thread(target=self._serve, args=(i,), daemon=True) for i in range(workers)]
        for thread in self._threads:
            thread.start()

    def submit(
        self, function: Callable[..., T], *arguments: Any, on_steps: Callable[[int], None] | None = None
    ) -> Future[T]:
        """Run a module-level function in a worker. `on_steps` hears its calls of `worker.report_steps`."""
        future: Future[T] = Future()
        self._jobs.put(_Job(future, function, arguments, on_steps))
        return future

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for worker in self._workers.values():
                worker.process.kill()
        for _ in self._threads:
            self._jobs.put(None)
        for thread in self._threads:
            thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _serve(self, slot: int) -> None:
        while job := self._jobs.get():
            if job.future.set_running_or_notify_cancel():
                try:
                    result = self._run(slot, job)
                except Exception as error:
                    job.future.set_exception(error)
                else:
                    job.future.set_result(result)
        self._retire(slot)

    def _run(self, slot: int, job: _Job) -> Any:
        for _ in range(_TRIES):
            with self._lock:
                if self._closed:
                    raise RunFailedError("the worker pool was closed")
                worker = self._workers[slot] = self._workers.get(slot) or _Worker()
            kind, value = worker.run(job)
            # After an error the simulator's state is unknown.
            if kind != "result" or worker.memory_mb() > self.memory_mb:
                self._retire(slot)
            if kind == "error":
                raise value
            if kind == "result":
                return value
            fate = processes.describe_exit(worker.process.returncode)
            if not self._closed:
                log.warning("a simulator worker %s", fate)
        raise RunFailedError(f"a simulator worker {fate}, on each of {_TRIES} tries at one job; is memory short?")

    def _retire(self, slot: int) -> None:
        with self._lock:
            worker = self._workers.pop(slot, None)
        if worker:
            worker.close()
