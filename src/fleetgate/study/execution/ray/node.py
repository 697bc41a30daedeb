"""The Ray actor: some cores of one node, on which the local executor plays one run at a time, and other jobs.

A run reaches the driver's folder through proxies, whose calls wait in a queue until the driver fetches them.
Messages are pickled beforehand, since Ray would hand over arrays as read-only views.
"""

import itertools
import pickle
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

from fleetgate.core import approval
from fleetgate.core.environment import environment
from fleetgate.core.errors import FleetgateError, RunFailedError, reason_for
from fleetgate.core.files import write_atomic, writing
from fleetgate.core.operation import OperationSettings
from fleetgate.federation.client.memory import ClientMemory
from fleetgate.federation.config import RunConfig
from fleetgate.store.embedded import EmbeddedStore
from fleetgate.store.lifecycle import HaltedError
from fleetgate.store.records import RunHeader
from fleetgate.study.execution.local import LocalExecutor
from fleetgate.study.plan.conditions import code_sha256, conditions

_LONG_POLL_SECONDS = 1.0
_JOIN_SECONDS = 2.0  # a user's rule may take for ever


class Reply(NamedTuple):
    value: Any = None
    error: Exception | None = None

    @classmethod
    def of(cls, act: Callable[[], Any]) -> "Reply":
        try:
            return cls(act())
        except Exception as error:
            return cls(error=_portable(error))

    def result(self) -> Any:
        if self.error:
            raise self.error
        return self.value


def _portable(error: Exception) -> Exception:
    """One of ours that survives pickling, which not every exception does."""
    try:
        copy = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = None
    return copy if isinstance(copy, FleetgateError) else RunFailedError(reason_for(error))


class Call(NamedTuple):
    number: int | None  # None if nobody waits for the answer
    target: str
    method: str
    arguments: tuple[Any, ...]

    def on(self, targets: Mapping[str, Any]) -> Reply:
        return Reply.of(partial(getattr(targets[self.target], self.method), *self.arguments))


class CallBatch(NamedTuple):
    calls: list[Call]  # in the order in which they were made
    ending: Reply | None


class CallQueue:
    def __init__(self) -> None:
        self._calls: list[Call] = []
        self._ending: Reply | None = None
        self._waiting: dict[int, Future[Reply]] = {}
        self._numbers, self._changed = itertools.count(), threading.Condition()

    def ask(self, target: str, method: str, *arguments: Any) -> Any:
        with self._changed:
            if self._ending:
                raise HaltedError
            number, answer = next(self._numbers), Future[Reply]()
            self._waiting[number] = answer
            self._calls.append(Call(number, target, method, arguments))
            self._changed.notify()
        return answer.result().result()

    def tell(self, target: str, method: str, *arguments: Any) -> None:
        """It travels with the next call that needs an answer, or within a second."""
        with self._changed:
            self._calls.append(Call(None, target, method, arguments))

    def end(self, ending: Reply) -> None:
        with self._changed:
            self._ending = self._ending or ending
            while self._waiting:
                self._waiting.popitem()[1].set_result(Reply(error=HaltedError()))
            self._changed.notify()

    def exchange(self, answers: Mapping[int, Reply]) -> CallBatch:
        with self._changed:
            for number in answers.keys() & self._waiting.keys():
                self._waiting.pop(number).set_result(answers[number])
            self._changed.wait_for(lambda: self._waiting or self._ending, _LONG_POLL_SECONDS)
            calls, self._calls = self._calls, []
            return CallBatch(calls, self._ending)


class DriverProxy:
    """On a node, forwards each method call to one of the driver's objects."""

    def __init__(self, queue: CallQueue, target: str) -> None:
        self._queue, self._target = queue, target

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._queue.ask, self._target, method)


class StoreProxy(DriverProxy):
    """The driver holds the lease, for as long as it serves the run."""

    def __init__(self, queue: CallQueue, header: RunHeader) -> None:
        super().__init__(queue, "store")
        self.header, self.name = header, header.run_id

    @contextmanager
    def lease(self) -> Iterator[DriverProxy]:
        yield DriverProxy(self._queue, "lease")

    def set_progress(self, progress: dict[str, Any]) -> None:
        self._queue.tell("store", "set_progress", progress)

    def waiting_for(self) -> list[str]:
        return []


class UserCode(NamedTuple):
    task: str
    sources: dict[str, bytes]  # by path


class RunRequest(NamedTuple):
    header: RunHeader
    config: RunConfig
    until: int
    code: UserCode


def code() -> dict[str, str]:
    """What a node must share with the driver."""
    return {"algorithm code": code_sha256("algorithm"), "study code": code_sha256("analysis")}


class NodeActor:
    def __init__(self, workers: int, limits: OperationSettings | None) -> None:
        self._local, self._queue = LocalExecutor(workers, limits), CallQueue()
        self._player: threading.Thread | None = None
        self._rules: Path | None = None
        self._unpacking = threading.Lock()

    def describe(self) -> tuple[dict[str, str], dict[str, str], dict[str, Any]]:
        """As plain data, which any release can read."""
        return code(), conditions(), environment()

    def call(self, job: bytes) -> bytes:
        return pickle.dumps(Reply.of(lambda: self._call(*pickle.loads(job))))

    def _call(self, code: list[UserCode], function: Callable[..., Any], *arguments: Any) -> Any:
        for each in code:
            self._unpack(each)
        return self._local.submit(function, *arguments).result()

    def begin(self, request: bytes) -> None:
        self._queue.end(Reply(error=HaltedError()))  # in case the driver abandoned the last run
        self._queue = CallQueue()
        self._player = threading.Thread(target=self._play_and_report, args=(request, self._queue), daemon=True)
        self._player.start()

    def exchange(self, answers: bytes) -> bytes:
        return pickle.dumps(self._queue.exchange(pickle.loads(answers)))

    def close(self) -> None:
        self._queue.end(Reply(error=HaltedError()))
        self._local.halt()
        if self._player:
            self._player.join(_JOIN_SECONDS)
        if self._rules:
            shutil.rmtree(self._rules, ignore_errors=True)

    def _play_and_report(self, request: bytes, queue: CallQueue) -> None:
        queue.end(Reply.of(lambda: self._play(pickle.loads(request), queue)))

    def _play(self, request: RunRequest, queue: CallQueue) -> None:
        header = replace(request.header, rule_folders=self._unpack(request.code))
        store, memory = StoreProxy(queue, header), DriverProxy(queue, "memory")
        on_usage = partial(queue.tell, "on_usage", "__call__")
        self._local.play(
            cast(EmbeddedStore, store), request.config, request.until, on_usage, cast(ClientMemory, memory)
        )

    def _unpack(self, code: UserCode) -> list[str]:
        """Into one folder for the actor's life, since Python goes on reading a module where it first found it."""
        folders = []
        if code.sources:
            with self._unpacking, writing(Path(tempfile.gettempdir())):
                self._rules = self._rules or Path(tempfile.mkdtemp(prefix="fleetgate-rule-"))
            for name, source in code.sources.items():
                write_atomic(self._rules / name, source, durable=False)
            folders = [str(self._rules)]
        for name in (approval.ANY_NAME, code.task):  # the driver's user chose the plan
            approval.approve(name, folders)
        return folders
