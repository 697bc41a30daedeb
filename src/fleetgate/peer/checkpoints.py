"""A server's checkpoints, in its own folder. Its models are nowhere else.

Every round is kept, so that a coordinator that was restored to an earlier round can catch up.
"""

import hashlib
import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fleetgate.core.errors import InputError, StorageError
from fleetgate.core.files import read_bytes, write_atomic, writing
from fleetgate.core.settings import validated
from fleetgate.core.tensors import State, pack_state, unpack_state
from fleetgate.peer.config import MAX_SERVERS
from fleetgate.peer.jobs import Checkpoint, Memory
from fleetgate.peer.messages import Offer, Report
from fleetgate.policy.model import MAX_MODEL_BYTES
from fleetgate.scenarios.streams import MAX_ROUNDS
from fleetgate.store.interface import checked_blob
from fleetgate.store.records import decode, encode_checked

_MODEL, _SENT, _MEMORY, _REPORT = _SUFFIXES = ("safetensors", "sent.safetensors", "memory.safetensors", "json")


class _Saved(NamedTuple):
    """What a round's JSON file holds."""

    report: Report
    sent_sha256: str  # of the model that it offered
    memory: State  # but for its arrays
    memory_sha256: str | None  # of those, if there are any


class Checkpoints:
    def __init__(self, folder: Path, run_id: str, server: int, *, skip_damaged: bool = False) -> None:
        self.folder, self._lock = folder / run_id / f"server-{server}", threading.RLock()
        self._saved: dict[int, _Saved] = {}
        for path in self.folder.glob(f"round-*.{_REPORT}"):
            try:
                saved = _read_saved(path)
            except StorageError:
                if skip_damaged:
                    continue
                raise
            self._saved[saved.report.round] = saved

    def reports(self, among: range = range(MAX_ROUNDS)) -> list[Report]:
        with self._lock:
            return [self._saved[round_].report for round_ in among if round_ in self._saved]

    def load(self, round_: int) -> Checkpoint | None:
        with self._lock:
            if round_ not in self._saved:
                return None
            report, sent_sha256, memory, memory_sha256 = self._saved[round_]
            model = _read_checked(self._path(round_, _MODEL), report.model_sha256)
            sent = _read_checked(self._path(round_, _SENT), sent_sha256)
            arrays = _read_checked(self._path(round_, _MEMORY), memory_sha256) if memory_sha256 else None
            return Checkpoint(report, model, Offer(sent, report.samples), Memory(**unpack_state(memory, arrays)))

    def latest(self) -> Checkpoint | None:
        with self._lock:
            return self.load(max(self._saved)) if self._saved else None

    def save(self, checkpoint: Checkpoint) -> None:
        """The report goes last, so a round is there whole or not at all."""
        report, model, offer, _ = checkpoint
        memory, arrays = pack_state(checkpoint.memory._asdict())
        for suffix, data in {_MODEL: model, _SENT: offer.parameters, _MEMORY: arrays}.items():
            if data:
                write_atomic(self._path(report.round, suffix), data)
        saved = _Saved(report, _sha256(offer.parameters), memory, _sha256(arrays) if arrays else None)
        write_atomic(
            self._path(report.round, _REPORT), encode_checked(saved._asdict() | {"report": report.model_dump()})
        )
        with self._lock:
            self._saved[report.round] = saved

    def drop_from(self, first: int) -> None:
        with self._lock:
            for round_ in sorted((round_ for round_ in self._saved if round_ >= first), reverse=True):
                del self._saved[round_]
                for suffix in reversed(_SUFFIXES):
                    path = self._path(round_, suffix)
                    with writing(path):
                        path.unlink(missing_ok=True)

    def _path(self, round_: int, suffix: str) -> Path:
        return self.folder / f"round-{round_}.{suffix}"


def copy_checkpoints(source: Path, target: Path, run_id: str) -> None:
    """Add what the target lacks of one run's servers, or holds damaged."""
    for server in range(MAX_SERVERS):
        ours, theirs = Checkpoints(source, run_id, server), Checkpoints(target, run_id, server, skip_damaged=True)
        for report in ours.reports():
            with suppress(InputError, StorageError):
                if theirs.load(report.round):
                    continue
            if checkpoint := ours.load(report.round):
                theirs.save(checkpoint)


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _read_saved(path: Path) -> _Saved:
    """A server of format 1 remembered nothing."""
    try:
        saved = decode(_read(path), str(path))
        report = validated(Report, saved["report"], "report")
        return _Saved(report, saved["sent_sha256"], saved.get("memory", {}), saved.get("memory_sha256"))
    except (InputError, KeyError):
        raise StorageError(f"{path} is damaged") from None


def _read_checked(path: Path, sha256: str) -> bytes:
    return checked_blob(_read(path), sha256, str(path))


def _read(path: Path) -> bytes:
    return read_bytes(path, "a server's file", MAX_MODEL_BYTES)
