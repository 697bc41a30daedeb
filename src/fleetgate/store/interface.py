"""What the rest of Fleetgate needs of a store, for one run."""

from contextlib import AbstractContextManager
from typing import Any, Protocol

from fleetgate.errors import StorageError
from fleetgate.store.records import RoundRecord, RunHeader, Status


class LeaseLostError(StorageError):
    pass


class Lease(Protocol):
    """The right to write a run. Each write checks a fencing token, and fails once a later lease exists."""

    def set_status(self, status: Status) -> None: ...

    def count_attempt(self, round_: int) -> int:
        """Note that a round is starting, and return how often it has."""

    def commit_round(self, record: RoundRecord) -> None:
        """Add the next round, whole or not at all. Its blobs must be stored first."""


class RunStore(Protocol):
    header: RunHeader

    def lease(self) -> AbstractContextManager[Lease]: ...

    def status(self) -> Status: ...

    def rounds_done(self) -> int: ...

    def rounds(self, start: int = 0) -> list[RoundRecord]: ...

    def put_blob(self, data: bytes) -> str:
        """Store data under its SHA-256, which is returned."""

    def get_blob(self, sha256: str) -> bytes: ...

    def blob_size(self, sha256: str) -> int | None: ...

    def delete_blob(self, sha256: str) -> None: ...

    def put_document(self, name: str, data: bytes) -> None: ...

    def get_document(self, name: str) -> bytes: ...

    def set_progress(self, progress: dict[str, Any]) -> None:
        """Best effort: nothing but displays reads it."""

    def progress(self) -> dict[str, Any] | None: ...
