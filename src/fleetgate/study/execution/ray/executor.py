"""Playing runs on a Ray cluster. A node plays a whole run, and makes each of its writes in the driver's folder."""

import logging
import os
import pickle
import signal
import socket
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from fleetgate.core import terminal
from fleetgate.core.errors import InputError, StorageError
from fleetgate.core.network import split_address
from fleetgate.core.operation import OperationSettings
from fleetgate.federation.client.memory import ClientMemory
from fleetgate.federation.config import RunConfig
from fleetgate.store.embedded import EmbeddedStore
from fleetgate.store.lifecycle import ENVIRONMENT, HaltedError
from fleetgate.store.records import Status, encode_checked
from fleetgate.study.execution.executor import CLIENT_STATE, Metered, NodeLostError, Usage
from fleetgate.study.execution.ray.node import CallBatch, Reply, RunRequest, UserCode
from fleetgate.study.plan.conditions import Conditions
from fleetgate.study.plan.user_code import rule_sources

if TYPE_CHECKING:
    from fleetgate.study.execution.ray.actor_pool import Actor

_ANSWER_SECONDS = 5
# Ray reads these when it is imported.
_FIXED_VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_AUTO_CONNECT": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` would upload the working folder, studies and all
}
_DEFAULT_VARIABLES = {
    "RAY_NUM_REDIS_GET_RETRIES": "1",  # tries at reaching the head
    "RAY_py_gcs_connect_timeout_s": "5",
    "RAY_gcs_server_request_timeout_seconds": "15",  # also how long it looks for a node on this machine
}
T = TypeVar("T")
_TRIES_AT_A_JOB = 3
_MOST_JOBS_AT_ONCE = 1024
_PATIENCE_SECONDS = 300.0  # in which Kubernetes can replace a pod


class RayExecutor:
    name = "ray"
    workers: int
    runs_at_once: int

    def __init__(
        self,
        address: str,
        code_folders: Sequence[Path],
        workers: int | None,
        limits: OperationSettings | None = None,
        patience: float = _PATIENCE_SECONDS,
    ) -> None:
        """`code_folders` hold the user's modules, and `workers` is the cores for each run."""
        cores = 1 if workers is None else workers
        if cores < 1:
            raise InputError(f"a run needs at least one worker, not {cores}")
        _connect(address)
        from fleetgate.study.execution.ray.actor_pool import ActorPool

        def resize(actors: int) -> None:
            self.runs_at_once, self.workers = actors, actors * cores

        resize(1)
        self._code_folders, self._actors = code_folders, ActorPool(cores, limits, patience, resize)
        self._jobs = ThreadPoolExecutor(_MOST_JOBS_AT_ONCE)

    def conditions(self) -> Conditions:
        return self._actors.conditions

    def play(self, store: EmbeddedStore, config: RunConfig, until: int, on_usage: Callable[[Usage], None]) -> None:
        request = pickle.dumps(RunRequest(store.header, config, until, self._code(config)))
        memory = ClientMemory(store.folder / CLIENT_STATE)
        with store.lease() as lease:
            while not store.status().final:
                with self._actors.borrowed("run") as actor:
                    _note_machine(store, actor.environment)
                    try:
                        self._actors.call(actor, "begin", request, config.operation.worker_deadline)
                    except NodeLostError:
                        continue  # it went while it was idle, which costs the run nothing
                    targets = {"store": store, "lease": lease, "memory": memory, "on_usage": on_usage}
                    try:
                        return self._serve(actor, targets, config.operation.worker_deadline)
                    except (HaltedError, NodeLostError) as error:
                        if store.status().final:
                            return None
                        with suppress(StorageError):
                            lease.set_status(Status("interrupted", str(error) or None))
                        raise
        return None

    def _code(self, config: RunConfig) -> UserCode:
        """Of two modules with one name, the first folder's counts."""
        found = (rule_sources(folder, config) for folder in reversed(self._code_folders))
        return UserCode(config.task, {name: source for sources in found for name, source in sources.items()})

    def _serve(self, actor: "Actor", targets: Mapping[str, Any], deadline: float) -> None:
        answers: dict[int, Reply] = {}
        while True:
            batch: CallBatch = pickle.loads(self._actors.call(actor, "exchange", pickle.dumps(answers), deadline))
            replies = [(call.number, call.on(targets)) for call in batch.calls]
            if batch.ending:
                batch.ending.result()
                return
            answers = {number: reply for number, reply in replies if number is not None}

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[Metered[T]]:
        # Each idle actor of a node that has died may cost the job a try.
        configs = (getattr(argument, "config", argument) for argument in arguments)  # an evaluation has one
        code = [self._code(config) for config in configs if isinstance(config, RunConfig) and config.own_task]
        job, tries = pickle.dumps((code, function, *arguments)), _TRIES_AT_A_JOB + self.runs_at_once
        try:
            return self._jobs.submit(self._call, job, tries)
        except RuntimeError:
            raise HaltedError from None

    def _call(self, job: bytes, tries: int) -> Metered[Any]:
        while True:
            try:
                with self._actors.borrowed("job") as actor:
                    return cast(Metered[Any], pickle.loads(self._actors.call(actor, "call", job)).result())
            except NodeLostError:
                if not (tries := tries - 1):
                    raise

    def halt(self) -> None:
        self._jobs.shutdown(wait=False, cancel_futures=True)
        self._actors.close()
        self._jobs.shutdown()


def _note_machine(store: EmbeddedStore, environment: dict[str, Any]) -> None:
    """The folder was made by the driver, which plays no round."""
    done, data = store.rounds_done(), encode_checked(environment, indent=1)
    names = [ENVIRONMENT, *(f"environment-from-round-{round_}.json" for round_ in range(1, done + 1))]
    written = set(store.documents())
    latest = [name for name in names if name in written][-1:]
    if data not in map(store.get_document, latest):
        store.put_document(names[-1], data)


def _connect(address: str) -> None:
    """Join the cluster as its driver. Left to itself, Ray waits for minutes, or starts a cluster of its own."""
    os.environ.update(_DEFAULT_VARIABLES | dict(os.environ) | _FIXED_VARIABLES)
    try:
        import ray
    except ImportError:
        raise InputError("--ray needs Ray, which is an extra: pip install 'fleetgate[ray]'") from None
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address  # as Ray would, which takes `local` as "start a cluster"
    if address != "auto":
        _check_reachable(address)
    ray.shutdown()  # a process can be the driver of one cluster only
    # Ray prints the cluster's mishaps on standard output, which may be carrying JSON, and has no setting for it.
    vars(sys.modules["ray._private.worker"])["print_to_stdstream"] = _print_to_stderr
    on_stop = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.CRITICAL)
    except Exception as error:
        raise InputError(f"cannot join the Ray cluster at {address}: {_why(error)}") from None
    finally:
        if on_stop is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_stop)


def _check_reachable(address: str) -> None:
    try:
        host, port = split_address(address)
    except InputError:
        raise InputError(
            f"--ray takes the head's HOST:PORT, such as 127.0.0.1:6379, or `auto`, and not {address!r:.100}. "
            "Run the command on one of the cluster's machines"
        ) from None
    try:
        socket.create_connection((host, port), _ANSWER_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise InputError(f"no Ray cluster answers at {address}: {getattr(error, 'strerror', None) or error}") from None


def _why(error: Exception) -> str:
    cause = str(error.__cause__ or error)
    if "No node info found" in cause:
        return "none of its nodes runs on this machine. Start one with `ray start --address=HEAD --num-cpus=0`"
    if "connect to GCS" in cause:
        return "no Ray head answers there"
    return " ".join(cause.split())


def _print_to_stderr(message: dict[str, Any], *_: object, **__: object) -> None:
    terminal.err(" ".join(["ray:", *message["lines"]]))
