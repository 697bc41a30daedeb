"""A client's memory between rounds: its learner's state, kept by round so that a retry repeats, and a few notes.

Each round has a JSON file. If the state holds arrays, they lie beside it, and the JSON has their hash.
"""

import hashlib
import secrets
from pathlib import Path
from typing import NamedTuple

from fleetgate.core.errors import InputError, StorageError
from fleetgate.core.files import read_bytes, write_atomic
from fleetgate.core.tensors import State, pack_state, unpack_state
from fleetgate.federation.interfaces import Assignment
from fleetgate.policy.model import Model, read_model
from fleetgate.store import migration
from fleetgate.store.records import RUN_ID, Row, decode, encode_checked

_MAX_NOTE_BYTES = 2**20
_ARRAYS = "arrays_sha256"


class Remembered(NamedTuple):
    state: State
    was_reset: bool = False


class ClientMemory:
    def __init__(self, folder: Path, *, accept_reset: bool = False) -> None:
        self._folder, self._accept_reset = folder, accept_reset

    def recall(self, assignment: Assignment, initial: State) -> Remembered:
        """The state with which this round starts. It has the keys of `initial`."""
        if assignment.round == 0:
            return Remembered(initial)
        path = self._path(assignment)
        try:
            saved, arrays = _read(path)
            state = unpack_state({name: saved[name] for name in initial}, arrays)
            saved_for = migration.multiplier_fields(saved, assignment)["for"]
            if saved_for != list(assignment) or _types(state) != _types(initial):
                raise ValueError
            return Remembered(state, bool(saved["was_reset"]))
        except (OSError, StorageError, KeyError, ValueError):
            if not self._accept_reset:
                what = "multiplier" if "multiplier" in initial else "learner's state"
                raise StorageError(
                    f"its {what} is lost: {path} is missing or damaged. Restore that file, or pass "
                    "--accept-multiplier-reset to start it afresh, which the run records"
                ) from None
        self._write(assignment, initial, was_reset=True)
        return Remembered(initial, was_reset=True)

    def holds(self, assignment: Assignment) -> bool:
        return _is_whole(self._path(assignment))

    def take(self, assignment: Assignment, other: "ClientMemory") -> None:
        """Copy one state from the other."""
        if not self.holds(assignment):
            path = other._path(assignment)
            _store(self._path(assignment), path.read_bytes(), _read(path)[1])

    def check(self, run_id: str, round_: int, initial: State) -> None:
        """That no client's file for this round is damaged, before any of them trains."""
        if self._accept_reset:
            return
        for path in (self._folder / run_id).glob(f"client-*/round-{round_}.json"):
            client = path.parent.name.removeprefix("client-")
            if client.isdecimal():
                try:
                    self.recall(Assignment(run_id, round_, int(client)), initial)
                except StorageError as error:
                    raise StorageError(f"client {client}: {error}") from None

    def keep(self, finished: Assignment, state: State) -> None:
        self._write(finished._replace(round=finished.round + 1), state, was_reset=False)

    def note(self, assignment: Assignment, name: str) -> Row:
        """Empty if there is none. One that is damaged is an error, since it may have held a pledge."""
        path = self._note_path(assignment, name)
        return decode(read_bytes(path, "note", _MAX_NOTE_BYTES), str(path)) if path.exists() else {}

    def put_note(self, assignment: Assignment, name: str, values: Row) -> None:
        write_atomic(self._note_path(assignment, name), encode_checked(values), mode=0o600)

    def secret(self, assignment: Assignment) -> str:
        """New in each round, so that a folder from a backup cannot repeat a later update whose pledge it has lost."""
        if not (kept := self.note(assignment, "secret")):
            self.put_note(assignment, "secret", kept := {"secret": secrets.token_hex(32)})
        return str(kept["secret"])

    def first_model(self, assignment: Assignment, model: Model) -> Model:
        """The earliest that this was called with, for that client and run."""
        path = self._path(assignment).with_name("first-model.safetensors")
        if not path.exists():
            write_atomic(path, model.file())
        return read_model(path)

    def _note_path(self, assignment: Assignment, name: str) -> Path:
        return self._path(assignment).with_suffix(f".{name}.json")

    def copy_to(self, other: "ClientMemory", run_id: str) -> None:
        """Add what the other lacks of one run, or holds damaged. A damaged file is never passed on."""
        damaged = []
        for path in (self._folder / run_id).glob("client-*/round-*.json"):
            copy = other._folder / path.relative_to(self._folder)
            if _is_whole(copy):
                continue
            if _is_whole(path):
                _store(copy, path.read_bytes(), _read(path)[1])
            else:
                damaged.append(path)
        for path in (self._folder / run_id).glob("client-*/first-model.safetensors"):
            write_atomic(other._folder / path.relative_to(self._folder), read_model(path).file())
        if damaged:
            raise StorageError(f"{damaged[0]} is damaged, and was not copied. Restore that file, or delete it")

    def _write(self, assignment: Assignment, state: State, was_reset: bool) -> None:
        saved, arrays = pack_state(state)
        if arrays:
            saved[_ARRAYS] = hashlib.sha256(arrays).hexdigest()
        _store(self._path(assignment), encode_checked(saved | {"was_reset": was_reset, "for": assignment}), arrays)

    def _path(self, assignment: Assignment) -> Path:
        if not RUN_ID.fullmatch(assignment.run_id):  # it comes from the aggregator
            raise InputError(f"{assignment.run_id!r:.80} is no run id")
        return self._folder / assignment.run_id / f"client-{assignment.client_id}" / f"round-{assignment.round}.json"


def _store(path: Path, data: bytes, arrays: bytes | None) -> None:
    if arrays:
        write_atomic(path.with_suffix(".safetensors"), arrays)
    write_atomic(path, data)


def _read(path: Path) -> tuple[Row, bytes | None]:
    saved = decode(path.read_bytes(), str(path))
    if _ARRAYS not in saved:
        return saved, None
    arrays = path.with_suffix(".safetensors").read_bytes()
    if hashlib.sha256(arrays).hexdigest() != saved[_ARRAYS]:
        raise StorageError(f"the arrays of {path} are damaged")
    return saved, arrays


def _is_whole(path: Path) -> bool:
    try:
        _read(path)
    except (OSError, StorageError):
        return False
    return True


def _types(state: State) -> list[type]:
    return [type(value) for value in state.values()]
