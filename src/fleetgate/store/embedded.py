"""The embedded store: one folder a run, with records in SQLite and blobs as files."""

import hashlib
import math
import re
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

from fleetgate.core.errors import InputError, StorageError
from fleetgate.core.files import exclusive, is_locked, write_atomic, writing
from fleetgate.store.interface import InUseError, LeaseLostError, OnLost, checked_blob, checked_hash, out_of_order
from fleetgate.store.migration import round_fields
from fleetgate.store.records import (
    CHECKED_VERSION,
    DOCUMENT_NAME,
    ChecksumError,
    Columns,
    RoundRecord,
    Row,
    RunHeader,
    Status,
    built,
    checked_status,
    decode,
    decode_header,
    encode,
    encode_checked,
    leading_fields,
    verify,
)

DATABASE = "run.sqlite"
SCHEMA_VERSION = 1
_LOCK = "run.lock"
_PROGRESS = "progress.json"
_SCHEMA = f"""
CREATE TABLE run (header BLOB NOT NULL, state TEXT NOT NULL, reason TEXT, token INTEGER NOT NULL);
CREATE TABLE rounds (round INTEGER PRIMARY KEY, record BLOB NOT NULL);
CREATE TABLE attempts (round INTEGER PRIMARY KEY, attempts INTEGER NOT NULL);
PRAGMA user_version = {SCHEMA_VERSION};
"""
_SUMMARY_BYTES = 2**13  # within which a record's summary nearly always ends


def _exclusive(folder: Path) -> AbstractContextManager[None]:
    return exclusive(folder / _LOCK, InUseError(f"the run in {folder} is in use by another process; stop that first"))


@contextmanager
def _transaction(path: Path, *, write: bool = False) -> Iterator[sqlite3.Connection]:
    try:
        uri = f"{path.resolve().as_uri()}?mode=rw"
        with closing(sqlite3.connect(uri, uri=True, timeout=30, isolation_level=None)) as database:
            database.execute("PRAGMA synchronous = EXTRA")
            database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield database
            database.execute("COMMIT")
    except UnicodeDecodeError:  # of SQLite's message, which quotes what it could not read
        raise StorageError(f"{path} is damaged: its tables cannot be read") from None
    except sqlite3.Error as error:
        raise StorageError(f"cannot {'write' if write else 'read'} {path}: {error}") from None


def _run_row(database: sqlite3.Connection, columns: str, path: Path) -> tuple[Any, ...]:
    rows = database.execute(f"SELECT {columns} FROM run").fetchall()
    if len(rows) != 1:
        raise StorageError(f"{path} is damaged: it holds {len(rows)} runs")
    return tuple(rows[0])


class EmbeddedStore:
    def __init__(self, folder: Path) -> None:
        self.folder, self._database = folder, folder / DATABASE
        self.name = self.place = str(folder)
        if not self._database.is_file():
            why = f"it has no {DATABASE}" if folder.is_dir() else "there is no such folder"
            raise InputError(f"{folder} is not a run: {why}")
        with _transaction(self._database) as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > SCHEMA_VERSION:
                raise StorageError(
                    f"{folder} has store format {version}, and this Fleetgate reads {SCHEMA_VERSION}; upgrade"
                )
            (header,) = _run_row(database, "header", self._database)
        self.header = decode_header(header, f"the header in {self._database}")
        self._pages_checked = False

    @classmethod
    def create(cls, folder: Path, header: RunHeader, documents: Mapping[str, bytes], initial_model: bytes) -> Self:
        """The database appears last and whole, so a folder holds a complete run or none."""
        cls._check_free(folder, header, documents)
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        with _exclusive(folder):
            cls._check_free(folder, header, documents)
            write_atomic(_blob_path(folder, header.initial_model_sha256), initial_model)
            for name, data in documents.items():
                write_atomic(folder / name, data)
            with closing(sqlite3.connect(":memory:")) as database:
                database.executescript(_SCHEMA)
                database.execute("INSERT INTO run VALUES (?, 'created', NULL, 0)", (encode_checked(asdict(header)),))
                database.commit()
                write_atomic(folder / DATABASE, database.serialize())
        return cls(folder)

    @classmethod
    def _check_free(cls, folder: Path, header: RunHeader, documents: Mapping[str, bytes]) -> None:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file; a run needs a folder")
        if (folder / DATABASE).exists():
            held = cls(folder).header.run_id
            which = "this run" if held == header.run_id else f"another run, {held}"
            raise InputError(
                f"{folder} already holds {which}. Continue it with `fleetgate resume {folder}`, or choose another --out"
            )
        # With our lock file there, such files are left from a creation that was cut short.
        if not (folder / _LOCK).exists():
            for name in (*documents, _PROGRESS):
                if (folder / name).exists():
                    raise InputError(f"{folder} holds a file {name} that the run would overwrite; choose another --out")

    @contextmanager
    def lease(self, on_lost: OnLost | None = None) -> Iterator["_Lease"]:
        with _exclusive(self.folder):
            with _transaction(self._database, write=True) as database:
                self._check_pages(database)
                database.execute("UPDATE run SET token = token + 1")
                (token,) = _run_row(database, "token", self._database)
            yield _Lease(self._database, token)

    def wait_until_free(self) -> None:
        with _exclusive(self.folder):
            pass

    def waiting_for(self) -> list[str]:
        return []

    def status(self) -> Status:
        # Probed on both sides of the read, since the run may start or end in between.
        held = is_locked(self.folder / _LOCK)
        with _transaction(self._database) as database:
            state, reason = _run_row(database, "state, reason", self._database)
        status = checked_status(state, reason, str(self._database))
        if status.state == "running" and not (held or is_locked(self.folder / _LOCK)):
            return Status("interrupted")
        return status

    def _check_pages(self, database: sqlite3.Connection) -> None:
        """A damaged page can hide whole rounds, whose checksums are then never seen. This reads all of the file."""
        if not self._pages_checked:
            (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok":
                raise StorageError(f"{self._database} is damaged: {verdict.splitlines()[-1]}")
            self._pages_checked = True

    def rounds_done(self) -> int:
        with _transaction(self._database) as database:
            self._check_pages(database)
            return _rounds_done(database)

    def _rows(self, database: sqlite3.Connection, start: int, stop: int | None) -> sqlite3.Cursor:
        self._check_pages(database)
        return database.execute(
            "SELECT round, record FROM rounds WHERE round >= ? AND round < ? ORDER BY round",
            (start, math.inf if stop is None else stop),
        )

    def _record(self, round_: int, data: bytes, columns: Columns | None, *, check: bool = True) -> RoundRecord:
        source = f"round {round_} in {self._database}"
        record = built(RoundRecord, round_fields(decode(data, source, columns, check=check)), source)
        if check and record.round != round_:
            raise ChecksumError(f"{source} is damaged: it holds round {record.round!r:.20}")
        return record

    def rounds(
        self, start: int = 0, stop: int | None = None, columns: Columns | None = None, *, check: bool = True
    ) -> list[RoundRecord]:
        with _transaction(self._database) as database:
            rows = self._rows(database, start, stop).fetchall()
        return [self._record(round_, data, columns, check=check) for round_, data in rows]

    def summaries(self, start: int = 0) -> list[Row]:
        with _transaction(self._database) as database:
            found = {round_: self._summary(round_, data) for round_, data in self._rows(database, start, None)}
        for due, round_ in enumerate(found, max(start, 0)):
            if round_ != due:
                raise StorageError(f"round {due} is missing from {self._database}")
        return list(found.values())

    def _summary(self, round_: int, data: bytes) -> Row:
        """A checksum takes far less time than parsing the clients' rows."""
        if isinstance(data, bytes) and verify(data, f"round {round_} in {self._database}"):
            fields = leading_fields(data[:_SUMMARY_BYTES])
            if (fields.get("format_version"), fields.get("round")) == (CHECKED_VERSION, round_) and "summary" in fields:
                return dict(fields["summary"])
        return self._record(round_, data, ("client_id",)).summary

    def repair_round(self, record: RoundRecord) -> None:
        pass  # all of it is in the database

    def put_blob(self, data: bytes) -> str:
        sha256 = hashlib.sha256(data).hexdigest()
        try:
            self.get_blob(sha256)
        except StorageError:
            write_atomic(_blob_path(self.folder, sha256), data)
        return sha256

    def get_blob(self, sha256: str) -> bytes:
        path = _blob_path(self.folder, sha256)
        return checked_blob(_read(path), sha256, str(path))

    def blob_size(self, sha256: str) -> int | None:
        path = _blob_path(self.folder, sha256)
        return path.stat().st_size if path.exists() else None

    def delete_blob(self, sha256: str) -> None:
        _delete(_blob_path(self.folder, sha256))

    def documents(self) -> list[str]:
        return sorted(path.name for path in self.folder.iterdir() if DOCUMENT_NAME.fullmatch(path.name))

    def put_document(self, name: str, data: bytes) -> None:
        write_atomic(self.folder / name, data)

    def get_document(self, name: str) -> bytes:
        return _read(self.folder / name)

    def delete_document(self, name: str) -> None:
        _delete(self.folder / name)

    def delete(self) -> None:
        blobs = self.folder / "blobs"
        with _exclusive(self.folder):
            ours = [path for path in blobs.glob("*") if re.fullmatch("[0-9a-f]{64}", path.name)]
            ours += [self.folder / name for name in (*self.documents(), _PROGRESS, DATABASE, _LOCK)]
            for path in ours:
                _delete(path)
        with suppress(OSError):
            blobs.rmdir()

    def set_progress(self, progress: dict[str, Any]) -> None:
        with suppress(StorageError):
            write_atomic(self.folder / _PROGRESS, encode(progress), durable=False)

    def progress_age(self) -> float:
        """Seconds since it was written. A frozen process keeps its lock, so only this shows that it is frozen."""
        try:
            return time.time() - (self.folder / _PROGRESS).stat().st_mtime
        except OSError:
            return 0.0

    def progress(self) -> dict[str, Any] | None:
        try:
            return decode(_read(self.folder / _PROGRESS), _PROGRESS)
        except StorageError:
            return None


class _Lease:
    def __init__(self, database: Path, token: int) -> None:
        self._database, self._token = database, token

    @contextmanager
    def _fenced(self) -> Iterator[sqlite3.Connection]:
        with _transaction(self._database, write=True) as database:
            if database.execute("SELECT token FROM run").fetchone() != (self._token,):
                raise LeaseLostError(f"another process has taken over the run in {self._database.parent}")
            yield database

    def set_status(self, status: Status) -> None:
        with self._fenced() as database:
            database.execute("UPDATE run SET state = ?, reason = ?", status)

    def count_attempt(self, round_: int) -> int:
        with self._fenced() as database:
            database.execute("INSERT OR IGNORE INTO attempts VALUES (?, 0)", (round_,))
            database.execute("UPDATE attempts SET attempts = attempts + 1 WHERE round = ?", (round_,))
            return int(database.execute("SELECT attempts FROM attempts WHERE round = ?", (round_,)).fetchone()[0])

    def commit_round(self, record: RoundRecord) -> None:
        with self._fenced() as database:
            due = _rounds_done(database)
            if record.round != due:
                raise out_of_order(record, due)
            database.execute("INSERT INTO rounds VALUES (?, ?)", (record.round, encode_checked(asdict(record))))

    def keep_rounds(self, count: int) -> None:
        with self._fenced() as database:
            database.execute("DELETE FROM rounds WHERE round >= ?", (count,))


def _rounds_done(database: sqlite3.Connection) -> int:
    return int(database.execute("SELECT COUNT(*) FROM rounds").fetchone()[0])


def _blob_path(folder: Path, sha256: str) -> Path:
    return folder / "blobs" / checked_hash(sha256, str(folder))


def _delete(path: Path) -> None:
    with writing(path):
        path.unlink(missing_ok=True)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}") from None
