"""Importing what a config names as `module:name`, with the source that it came from."""

import importlib
import inspect
import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

from fleetgate.errors import InputError
from fleetgate.files import read_bytes

_MAX_SOURCE_BYTES = 2**30
_NOT_THE_USERS = ("fleetgate", "gymnasium", "contextlib")
# Python imports a module once, and a service outlives edits to it.
_sources_as_imported: dict[str, bytes] = {}


class Imported(NamedTuple):
    value: Any  # None if the module lacks it
    sources: dict[str, bytes]  # by module: the one that it is named by, then the one that defines it
    is_current: bool  # false if it is from an earlier state of those files


def is_import_path(name: str) -> bool:
    module, _, attribute = name.partition(":")
    return all(part.isidentifier() for part in (*module.split("."), attribute))


def import_named(kind: str, name: str, folders: Sequence[str]) -> Imported:
    """From the installed packages, or else from the folders."""
    module_name, _, attribute = name.partition(":")
    sys.path += [folder for folder in folders if folder not in sys.path]
    importlib.invalidate_caches()
    try:
        with redirect_stdout(sys.stderr):  # standard output may be carrying JSON
            module = importlib.import_module(module_name)
    except InputError as error:
        raise InputError(f"cannot load the {kind} {name}: {error}") from None
    except (Exception, SystemExit) as error:
        looked = f" (looked in {', '.join(folders)})" if folders else ""
        raise InputError(f"cannot load the {kind} {name}{looked}: {error!r}") from None
    value = getattr(module, attribute, None)
    parts = filter(None, (module, inspect.getmodule(value)))
    files = {part.__name__: file for part in parts if (file := getattr(part, "__file__", None))}
    sources = {part: read_bytes(Path(file), kind, _MAX_SOURCE_BYTES) for part, file in files.items()}
    current = [_sources_as_imported.setdefault(files[part], source) == source for part, source in sources.items()]
    return Imported(value, sources, all(current))


def located(error: BaseException) -> str:
    """An error in a user's code, and where it was raised."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _NOT_THE_USERS:
            return f"{error!r} in {frame.f_code.co_filename}, line {line}"
    return repr(error)
