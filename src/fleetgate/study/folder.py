"""A study's folder, and its JSON documents."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from fleetgate.core.errors import InputError, StorageError
from fleetgate.core.files import exclusive, read_bytes, write_atomic
from fleetgate.store import records
from fleetgate.store.contents import published_models
from fleetgate.store.embedded import DATABASE, EmbeddedStore

MARKER = "study.json"
PLAN = "plan.toml"
LOCK = "lock/lock.json"
UNSEALING = "unsealing.json"
RESULTS = "results.json"
VALIDATION = "validation.json"
RUNS = "runs"
_MAX_BYTES = 2**28


class Document(BaseModel):
    """What a study stores. Fields that a later release adds are passed over."""

    model_config = ConfigDict(frozen=True)


D = TypeVar("D", bound=Document)


def encode(content: Mapping[str, Any], indent: int | None = 1) -> bytes:
    return records.encode(content, indent) + b"\n"


class Workspace:
    """A folder with runs, their evaluations and a log: a study's, or a sweep's."""

    kind: ClassVar[str]

    def __init__(self, folder: Path, *, read_only: bool = False) -> None:
        self.folder, self.read_only = folder, read_only

    def has(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def read_bytes(self, name: str) -> bytes:
        return read_bytes(self.folder / name, f"the {self.kind}'s file", _MAX_BYTES)

    def sha256(self, name: str) -> str:
        return hashlib.sha256(self.read_bytes(name)).hexdigest()

    def read_json(self, name: str) -> dict[str, Any]:
        return records.decode(self.read_bytes(name), str(self.folder / name))

    def write_json(self, name: str, content: Mapping[str, Any]) -> None:
        write_atomic(self.folder / name, records.encode_checked(content, indent=1))

    def read(self, name: str, kind: type[D]) -> D:
        try:
            return kind.model_validate(self.read_json(name))
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise StorageError(f"{self.folder / name} is damaged: {where}: {first['msg']}") from None

    def write(self, name: str, document: Document) -> None:
        self.write_json(name, document.model_dump(mode="json", by_alias=True))

    def run_folder(self, name: str) -> Path:
        return self.folder / RUNS / name

    @contextmanager
    def exclusive_use(self) -> Iterator[None]:
        """Held by whatever changes the folder."""
        busy = InputError(f"the {self.kind} in {self.folder} is in use by another process; stop that first")
        with exclusive(self.folder / ".working", busy):
            yield


class Study(Workspace):
    kind = "study"

    def __init__(self, folder: Path, *, read_only: bool = False) -> None:
        super().__init__(folder, read_only=read_only)
        if not self.has(MARKER):
            why = f"it has no {MARKER}" if folder.is_dir() else "there is no such folder"
            raise InputError(f"{folder} is not a study: {why}. Start one with `fleetgate study init`")
        self.read_json(MARKER)

    @classmethod
    def containing(cls, path: Path) -> tuple[Self, str] | None:
        """The study that has this among its runs, and that run. `runs` may be a link to another disk."""
        for spelt in (path.resolve(), Path(os.path.normpath(path.absolute()))):
            for run in (spelt, *spelt.parents):
                if run.parent.name == RUNS and (run.parent.parent / MARKER).is_file():
                    return cls(run.parent.parent), run.name
        return None


def find_store(study: Workspace, name: str) -> EmbeddedStore | None:
    folder = study.run_folder(name)
    return EmbeddedStore(folder) if (folder / DATABASE).exists() else None


def model_hashes(store: EmbeddedStore) -> list[str]:
    return [model.sha256 for model in published_models(store)]
