"""Child processes that never outlive their parent."""

import math
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from numbers import Integral
from pathlib import Path
from typing import IO, Any

import psutil

from fleetgate.core.errors import InputError

# One thread each: workers give the parallelism, and a sum split over threads may round differently.
ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
# glibc would hand each rollout's arrays back to the system, and fault every page in again for the next.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(16 * 2**20), "MALLOC_TRIM_THRESHOLD_": str(64 * 2**20)}
_STDERR = 2
# Each unit of --workers is two processes: one for the clients, and one for the evaluator.
_BYTES_PER_WORKER = 2.75 * 2**30

Child = subprocess.Popen[bytes]


def spawn(
    module: str,
    arguments: Sequence[str],
    *,
    stdout: int | IO[Any] = _STDERR,
    stderr: int | IO[Any] | None = None,
    pass_fds: Sequence[int] = (),
    env: Mapping[str, str] = os.environ,
) -> Child:
    """Start a fresh interpreter (a fork after gRPC can hang) in its own session, out of Ctrl-C's reach."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        stdout=stdout,
        stderr=stderr,
        pass_fds=pass_fds,
        env={**env, **ONE_THREAD},
        start_new_session=True,
    )


def spawn_connected(module: str) -> tuple[Child, Connection]:
    """With a socket pair that nobody else can open. The child's one argument is the descriptor of its end."""
    ours, theirs = socket.socketpair()
    ours.setblocking(True)  # whatever socket.setdefaulttimeout says
    theirs.setblocking(True)
    with theirs:
        child = spawn(module, [str(theirs.fileno())], pass_fds=[theirs.fileno()], env=_KEEP_FREED_MEMORY | os.environ)
    return child, Connection(ours.detach())


def exit_with_parent() -> None:
    """In a spawned child: exit when standard input closes, which it does however the parent ends."""

    def watch() -> None:
        while os.read(0, 1024):
            pass
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def end(child: Child) -> None:
    """Children hold nothing that is not already stored, so there is no need to ask first."""
    descendants = []
    if child.poll() is None:
        with suppress(psutil.Error):
            descendants = psutil.Process(child.pid).children(recursive=True)
    child.kill()
    for descendant in descendants:
        with suppress(psutil.Error):
            descendant.kill()
    child.wait()
    for pipe in (child.stdin, child.stdout):
        if pipe:
            pipe.close()


def describe_exit(code: int) -> str:
    return f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"


def _container_limit(name: str) -> list[int]:
    """The numbers in a cgroup limit; none if there is no such limit."""
    try:
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split()]
    except (OSError, ValueError):
        return []


def available_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota, period = _container_limit("cpu.max") or (cores, 1)
    return min(cores, math.ceil(quota / period))


def available_memory() -> int:
    return min([psutil.virtual_memory().total, *_container_limit("memory.max")])


def worker_count(asked: int | None) -> int:
    if asked is not None and not (isinstance(asked, Integral) and asked >= 1):
        raise InputError(f"workers must be a whole number of at least 1, not {asked!r:.60}")
    return asked or max(1, min(available_cores(), int(available_memory() / _BYTES_PER_WORKER)))
