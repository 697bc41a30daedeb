"""The releases that a site keeps: releases/RUN_ID/client-N.safetensors in its state folder, with a note beside each.

Two files cannot be replaced as one. So the note first names the model that is arriving too, and the file's hash
says which of the two it holds.
"""

import hashlib
import re
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pydantic import AwareDatetime, BaseModel, ValidationError

from fleetgate.core.errors import FleetgateError, InputError
from fleetgate.core.files import read_bytes, write_atomic
from fleetgate.federation.client.handout import Handout
from fleetgate.store.records import RUN_ID, decode, encode_checked

_MAX_NOTE_BYTES = 2**16
_NAME = re.compile(r"client-(0|[1-9][0-9]*)\.(json|safetensors)")


class Kept(BaseModel):
    handout: Handout
    file_sha256: str
    # By the site's clock:
    received: AwareDatetime
    confirmed: AwareDatetime


class Note(BaseModel):
    run_id: str
    client_id: int
    joined: AwareDatetime
    kept: Kept | None = None
    arriving: Kept | None = None
    unconfirmed: str | None = None  # why the server's latest answer did not confirm it


class Slot:
    """One client's release of one run, as it is on disk when it is first looked at."""

    def __init__(self, folder: Path, run_id: str, client_id: int) -> None:
        self.run_id, self.client_id = run_id, client_id
        self.file = folder / run_id / f"client-{client_id}.safetensors"
        self._note_file = self.file.with_suffix(".json")
        self.note: Note | None = None
        self._note_damage: str | None = None
        try:
            fields = decode(read_bytes(self._note_file, "the note", _MAX_NOTE_BYTES), str(self._note_file))
            note = Note.model_validate(fields)
        except ValidationError:
            self._note_damage = f"{self._note_file} is damaged: its fields are not those that Fleetgate writes"
        except FleetgateError as error:
            self._note_damage = str(error)
        else:
            if (note.run_id, note.client_id) == (run_id, client_id):
                self.note = note
            else:
                self._note_damage = f"{self._note_file} is the note of client {note.client_id} in {note.run_id}"

    @cached_property
    def joined(self) -> datetime:
        if self.note:
            return self.note.joined
        with suppress(OSError):
            return datetime.fromtimestamp((self.file if self.file.exists() else self._note_file).stat().st_mtime, UTC)
        return datetime.now(UTC)

    @cached_property
    def _file_sha256(self) -> str | OSError:
        try:
            with self.file.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            return error

    @property
    def kept(self) -> Kept | None:
        if not self.note:
            return None
        arriving = self.note.arriving
        return arriving if arriving and arriving.file_sha256 == self._file_sha256 else self.note.kept

    @property
    def damage(self) -> str | None:
        if not self.kept or self.kept.file_sha256 == self._file_sha256:
            return self._note_damage
        if isinstance(self._file_sha256, OSError):
            return f"cannot read {self.file}: {self._file_sha256.strerror}"
        return f"{self.file} is damaged: its content no longer matches its hash"

    @property
    def intact(self) -> Kept | None:
        return None if self.damage else self.kept

    def update(self, **fields: object) -> None:
        """Of the note. One that is missing or damaged begins afresh."""
        note = self.note or Note(run_id=self.run_id, client_id=self.client_id, joined=self.joined)
        note = note.model_copy(update=fields)
        write_atomic(self._note_file, encode_checked(note.model_dump(mode="json"), indent=1))
        self.note, self._note_damage = note, None

    def put(self, handout: Handout, data: bytes) -> None:
        now, sha256 = datetime.now(UTC), hashlib.sha256(data).hexdigest()
        new = Kept(handout=handout, file_sha256=sha256, received=now, confirmed=now)
        self.update(kept=self.kept, arriving=new, unconfirmed=None)
        write_atomic(self.file, data)
        self._file_sha256 = sha256
        self.update(kept=new, arriving=None)


class Standing(NamedTuple):
    release: Slot | None  # of the newest run that has released something, and is intact
    newer: list[Slot]  # the runs that were passed over, newest first


class Shelf:
    def __init__(self, state: Path) -> None:
        self.folder = state / "releases"

    def slot(self, run_id: str, client_id: int) -> Slot:
        if not RUN_ID.fullmatch(run_id):  # it comes from the aggregator
            raise InputError(f"{run_id!r:.80} is no run id")
        return Slot(self.folder, run_id, client_id)

    def slots(self) -> dict[int, list[Slot]]:
        """By client, with the run that it joined last first."""
        names = ((path.parent.name, _NAME.fullmatch(path.name)) for path in self.folder.glob("*/client-*"))
        found = defaultdict(list)
        for client, run_id in sorted({(int(name[1]), run) for run, name in names if name and RUN_ID.fullmatch(run)}):
            found[client].append(self.slot(run_id, client))
        return {client: sorted(each, key=lambda slot: slot.joined, reverse=True) for client, each in found.items()}


def standing(slots: list[Slot]) -> Standing:
    """Of one client."""
    for place, slot in enumerate(slots):
        if slot.kept and slot.kept.handout.round is not None and slot.intact:
            return Standing(slot, slots[:place])
    return Standing(None, slots)
