"""The study's log. Each entry holds the hash of the one before, so that an edit or a gap shows."""

import hashlib
import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, Literal

from fleetgate.core.errors import InputError, StorageError
from fleetgate.core.files import exclusive, write_atomic
from fleetgate.store.records import decode
from fleetgate.study.folder import VALIDATION, Document, Workspace, encode

LOG = "log.jsonl"
DEVIATIONS = "DEVIATIONS.md"
_PATIENCE_SECONDS = 60
_CHANGES_SHOWN = 8
Event = Literal[
    "init",
    "pilot-plan",
    "pilot",
    "lock",
    "run",
    "rerun",
    "validation",
    "amendment",
    "demotion",
    "refusal",
    "unseal",
    "test",
]
_DEVIATING: tuple[Event, ...] = ("amendment", "demotion", "rerun", "refusal")


class Entry(Document):
    time: str
    event: Event
    text: str
    details: dict[str, Any]  # `files` holds the SHA-256 of what the event wrote
    previous: str


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _lines(study: Workspace) -> list[bytes]:
    return study.read_bytes(LOG).splitlines() if study.has(LOG) else []


def entries(study: Workspace) -> list[Entry]:
    """Raises StorageError if the chain of hashes is broken."""
    found, previous = [], ""
    for number, line in enumerate(_lines(study), 1):
        try:
            entry = Entry.model_validate(decode(line, str(study.folder / LOG)))
        except ValueError:
            raise StorageError(f"{study.folder / LOG} is damaged at line {number}") from None
        if entry.previous != previous:
            raise StorageError(f"{study.folder / LOG} was edited: line {number} does not follow the one before it")
        found.append(entry)
        previous = sha256(line)
    return found


def recorded_files(log: list[Entry]) -> dict[str, str]:
    """The latest hash that the log has of each file."""
    return {name: digest for entry in log for name, digest in entry.details.get("files", {}).items()}


def files_of(study: Workspace, event: Event) -> list[str]:
    """What such events wrote. The log, and not the files on disk, says whether an event has happened."""
    return [name for entry in entries(study) if entry.event == event for name in entry.details["files"]]


def record(study: Workspace, event: Event, text: str, *files: str, **details: Any) -> None:
    if files:
        details["files"] = {name: study.sha256(name) for name in files}
    busy = StorageError(f"{study.folder / LOG} is held by another process")
    with exclusive(study.folder / ".logging", busy, _PATIENCE_SECONDS):
        lines = _lines(study)
        entry = Entry(time=now(), event=event, text=text, details=details, previous=sha256(lines[-1]) if lines else "")
        write_atomic(study.folder / LOG, b"\n".join([*lines, encode(entry.model_dump(), None)]))
        if event in _DEVIATING:
            write_atomic(study.folder / DEVIATIONS, _deviations(entries(study)).encode())


def refusal(study: Workspace, text: str) -> InputError:
    """Log that a guard refused a step, and return the error to raise."""
    error = InputError(text)
    try:
        if not study.read_only:
            record(study, "refusal", text)
    except StorageError as unlogged:
        error.add_note(f"This refusal is not in the log: {unlogged}")
    return error


def refusal_of_changes(study: Workspace, what: str, changes: list[str]) -> InputError:
    """The refusal to go on after changes that no amendment records."""
    if len(changes) > _CHANGES_SHOWN:
        changes = [*changes[:_CHANGES_SHOWN], f"and {len(changes) - _CHANGES_SHOWN} more"]
    how = "Undo that, or record it with `fleetgate study amend --reason ...`"
    return refusal(study, "\n".join([f"{what}:", *(f"  {change}" for change in changes), how]))


def deviations(log: list[Entry]) -> list[Entry]:
    return [entry for entry in log if entry.event in _DEVIATING]


def _deviations(log: list[Entry]) -> str:
    lines = ["# Deviations", "", f"Amendments, demotions, reruns and refusals. Generated from {LOG}."]
    for entry in deviations(log):
        lines += ["", f"## {entry.time}: {entry.event}", "", quoted(entry.text)]
        if listed := [*entry.details.get("changes", []), *entry.details.get("effects", [])]:
            lines += ["", quoted("\n".join(listed))]
    return "\n".join(lines) + "\n"


def quoted(text: str) -> str:
    """As a Markdown code block, in which a user's words stay words."""
    return "\n".join(f"    {line}" for line in text.splitlines())


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def logged_models(log: Sequence[Entry]) -> dict[str, list[str]]:
    """The final models of each run that has finished."""
    return {entry.details["run"]: entry.details["models"] for entry in log if entry.event == "run"}


def is_validated(study: Workspace) -> bool:
    """Whether validation results exist for the design as it now stands."""
    events = [entry.event for entry in entries(study) if entry.event in ("lock", "amendment", "validation")]
    return events[-1:] == ["validation"] and study.has(VALIDATION)
