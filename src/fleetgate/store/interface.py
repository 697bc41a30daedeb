"""What the rest of Fleetgate needs of a store, for one run."""

import hashlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

from fleetgate.core.errors import InputError, StorageError
from fleetgate.store.records import Columns, RoundRecord, Row, RunHeader, Status

OnLost = Callable[[StorageError], None]


class LeaseLostError(StorageError):
    pass


class StoreDownError(StorageError):
    pass


class InUseError(InputError):
    pass


def checked_hash(sha256: str, run: str) -> str:
    """It comes from a record, and becomes part of a path."""
    if len(sha256) != 64 or not sha256.isalnum():
        raise StorageError(f"a record in {run} is damaged: {sha256!r:.80} is no SHA-256")
    return sha256


def checked_blob(data: bytes, sha256: str, source: str) -> bytes:
    if hashlib.sha256(data).hexdigest() != sha256:
        raise StorageError(f"{source} is damaged: its content no longer matches its hash")
    return data


def out_of_order(record: RoundRecord, due: int) -> StorageError:
    return StorageError(f"round {record.round} cannot be committed: the next is round {due}")


class Lease(Protocol):
    """The right to write a run. Each write checks a fencing token, and fails once a later lease exists."""

    def set_status(self, status: Status) -> None: ...

    def count_attempt(self, round_: int) -> int:
        """Note that a round is starting, and return how often it has."""

    def commit_round(self, record: RoundRecord) -> None:
        """Add the next round, whole or not at all. Its blobs must be stored first."""

    def keep_rounds(self, count: int) -> None:
        """Drop all later ones. Only a restore does this, and only when asked."""


class RunStore(Protocol):
    header: RunHeader
    name: str  # by which a command finds the run
    place: str

    def lease(self, on_lost: OnLost | None = None) -> AbstractContextManager[Lease]:
        """Raises InUseError. `on_lost` hears, on another thread, if the lease cannot be kept."""

    def wait_until_free(self) -> None:
        """Wait out a dead holder's lease. Raises InUseError for a live one."""

    def waiting_for(self) -> list[str]:
        """The servers that are out of reach, in words."""

    def status(self) -> Status: ...

    def rounds_done(self) -> int: ...

    def rounds(
        self, start: int = 0, stop: int | None = None, columns: Columns | None = None, *, check: bool = True
    ) -> list[RoundRecord]:
        """With `columns`, which is quicker, the clients' rows may hold no others. `check` is as in `decode`."""

    def summaries(self, start: int = 0) -> list[Row]:
        """Each round's summary, which is much less to read than its record."""

    def repair_round(self, record: RoundRecord) -> None:
        """Store again whatever part of a committed record is kept as a blob."""

    def put_blob(self, data: bytes) -> str:
        """Store data under its SHA-256, which is returned."""

    def get_blob(self, sha256: str) -> bytes: ...

    def blob_size(self, sha256: str) -> int | None: ...

    def delete_blob(self, sha256: str) -> None: ...

    def documents(self) -> list[str]: ...

    def put_document(self, name: str, data: bytes) -> None: ...

    def get_document(self, name: str) -> bytes: ...

    def delete_document(self, name: str) -> None: ...

    def delete(self) -> None:
        """The whole run. Raises InUseError. If it is cut short, the run still opens, and can be deleted again."""

    def set_progress(self, progress: dict[str, Any]) -> None:
        """Best effort: nothing but displays reads it."""

    def progress(self) -> dict[str, Any] | None: ...
