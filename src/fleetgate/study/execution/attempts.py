"""What each attempt at a run used, kept in the study's folder ledger/. No result depends on it."""

import math
import threading
import time
from collections import Counter
from typing import Literal, NamedTuple

from fleetgate.federation.config import RunConfig
from fleetgate.federation.config_file import stored_config
from fleetgate.store.embedded import EmbeddedStore
from fleetgate.study import journal
from fleetgate.study.execution.executor import Usage
from fleetgate.study.folder import Document, Workspace

# An attempt that is `open` once its process has gone was killed.
Ending = Literal["open", "finished", "paused", "stopped", "failed"]
_SAVE_SECONDS = 5.0
_CLIENT_PURPOSES, _SERVER_PURPOSES = ("train", "score"), ("fit", "serverops", "distill")
_CLIENT_JOB = "train_and_score"  # as the stored attempts name it


class Attempt(Document):
    started: str
    executor: str
    first_round: int
    ending: Ending = "open"
    reason: str = ""
    wall_seconds: float = 0.0  # runs that share a machine overlap
    cpu_seconds: dict[str, float] = {}  # the workers', by job
    peak_mb: float = 0.0  # of one worker


class _Attempts(Document):
    attempts: list[Attempt]


def attempts_file(run: str) -> str:
    return f"ledger/{run}.json"


def read_attempts(study: Workspace, run: str) -> list[Attempt]:
    return study.read(attempts_file(run), _Attempts).attempts if study.has(attempts_file(run)) else []


class AttemptRecorder:
    """Keeps the attempt that is under way on disk, so that even a killed one is known."""

    def __init__(self, study: Workspace, run: str, executor: str, first_round: int) -> None:
        self._study, self._run, self._earlier = study, run, read_attempts(study, run)
        self._attempt = Attempt(started=journal.now(), executor=executor, first_round=first_round)
        self._usage, self._lock = Usage({}, 0.0), threading.Lock()
        self._started = self._saved = time.monotonic()
        self._save()

    def add(self, usage: Usage) -> None:
        with self._lock:
            self._usage = self._usage.plus(usage)

    def save_now_and_then(self) -> None:
        with self._lock:
            if self._attempt.ending == "open" and time.monotonic() - self._saved > _SAVE_SECONDS:
                self._save()

    def close(self, ending: Ending, reason: str = "") -> None:
        with self._lock:
            self._attempt = self._attempt.model_copy(update={"ending": ending, "reason": reason})
            self._save()

    def _save(self) -> None:
        self._saved = time.monotonic()
        attempt = self._attempt.model_copy(
            update={"wall_seconds": self._saved - self._started, **self._usage._asdict()}
        )
        self._study.write(attempts_file(self._run), _Attempts(attempts=[*self._earlier, attempt]))


class RunUsage(NamedTuple):
    """What all the attempts at a run used."""

    config: RunConfig
    steps: Counter[str]  # of the simulator, by purpose
    attempts: list[Attempt]
    client_seconds: float  # of CPU time
    server_seconds: float

    @property
    def client_steps(self) -> int:
        return sum(self.steps[purpose] for purpose in _CLIENT_PURPOSES)


def run_usage(study: Workspace, store: EmbeddedStore) -> RunUsage:
    records, steps = store.rounds(columns=("train_steps", "score_steps")), Counter[str]()
    clients, rounds = [row for record in records for row in record.clients], [record.summary for record in records]
    for rows, purposes in ((clients, _CLIENT_PURPOSES), (rounds, _SERVER_PURPOSES)):
        steps.update({purpose: round(sum(row.get(f"{purpose}_steps") or 0 for row in rows)) for purpose in purposes})
    attempts = read_attempts(study, store.folder.name)
    jobs = [job for attempt in attempts for job in attempt.cpu_seconds.items()]
    client_seconds = math.fsum(seconds for name, seconds in jobs if name == _CLIENT_JOB)
    server_seconds = math.fsum(seconds for name, seconds in jobs if name != _CLIENT_JOB)
    return RunUsage(stored_config(store.header), steps, attempts, client_seconds, server_seconds)
