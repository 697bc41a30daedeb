"""A user's weighting rule: `function(clients, state)` returns one weight for each client record."""

import copy
import hashlib
import importlib
import inspect
import json
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fleetgate.aggregate.bounds import Vector
from fleetgate.errors import InputError, RunFailedError
from fleetgate.files import read_bytes
from fleetgate.store.records import Row

_MAX_SOURCE_BYTES = 2**30
# Python imports a module once, and an aggregator outlives edits to it.
_sources_as_imported: dict[str, bytes] = {}


class UserRule(NamedTuple):
    name: str
    function: Callable[[list[Row], dict[str, Any]], Sequence[float]]
    source: bytes  # of the module that it is named by, then of the one that defines it if that is another
    is_imported: bool  # false if the function is from an earlier state of those files

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.source).hexdigest()

    def check_imported(self) -> None:
        if not self.is_imported:
            raise InputError(f"the rule {self.name} was edited after the aggregator loaded it; restart the aggregator")

    def weigh(self, clients: list[Row], state: dict[str, Any]) -> tuple[Vector, dict[str, Any]]:
        """Weights that sum to 1, and the state to save."""
        state = copy.deepcopy(state)
        try:
            # Standard output may be carrying JSON.
            with redirect_stdout(sys.stderr):
                weights = np.asarray(self.function(copy.deepcopy(clients), state), dtype=np.float64)
        except (Exception, SystemExit) as error:
            where = traceback.extract_tb(error.__traceback__)[-1]
            raise RunFailedError(
                f"the rule {self.name} failed: {error!r} in {where.filename}, line {where.lineno}"
            ) from error
        if weights.shape != (len(clients),) or not (weights >= 0).all() or not 0 < weights.sum() < np.inf:
            raise RunFailedError(
                f"the rule {self.name} must return {len(clients)} finite weights, none negative and not all zero; "
                f"it returned {weights.tolist()!r:.200}"
            )
        try:
            # Through JSON every round, so that the rule sees the same state with and without a resume.
            return weights / weights.sum(), json.loads(json.dumps(state, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise RunFailedError(f"the state of the rule {self.name} cannot be saved as JSON: {error}") from None


def load_rule(name: str, folders: Sequence[str]) -> UserRule:
    """Import from the installed packages, or else from the folders."""
    module_name, _, function_name = name.partition(":")
    if not all(part.isidentifier() for part in (*module_name.split("."), function_name)):
        raise InputError(f"the rule {name!r} must have the form module:function")
    sys.path += [folder for folder in folders if folder not in sys.path]
    importlib.invalidate_caches()
    try:
        with redirect_stdout(sys.stderr):
            module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot load the rule {name} (looked in {', '.join(folders)}): {error!r}") from None
    if not callable(function := getattr(module, function_name, None)):
        raise InputError(f"cannot load the rule {name}: {module_name} has no function {function_name!r}")
    files = dict.fromkeys(getattr(part, "__file__", None) for part in (module, inspect.getmodule(function)))
    sources = {file: read_bytes(Path(file), "rule", _MAX_SOURCE_BYTES) for file in files if file}
    current = [_sources_as_imported.setdefault(file, source) == source for file, source in sources.items()]
    return UserRule(name, function, b"".join(sources.values()), all(current))
