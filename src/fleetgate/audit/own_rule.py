"""Playing a user's weighting rule again. It is the code that made the weights, so this is not independent."""

import copy
import hashlib
import importlib
import inspect
import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from fleetgate.audit.plan import Columns, Plan, Vector
from fleetgate.errors import InputError
from fleetgate.store.records import Row

Rule = Callable[[list[Row], Row], Any]


def load_rule(plan: Plan) -> Rule:
    """By its name, as the run did. The copy of its source in the run is never executed."""
    name = plan.config["arms"][plan.config["arm"]]["rule"]
    module_name, _, function_name = name.partition(":")
    folders = list(dict.fromkeys([*plan.header.rule_folders, str(Path.cwd())]))
    sys.path += [folder for folder in folders if folder not in sys.path]
    importlib.invalidate_caches()
    try:
        with redirect_stdout(sys.stderr):
            module = importlib.import_module(module_name)
        rule: Rule = getattr(module, function_name)
        files = dict.fromkeys(getattr(part, "__file__", None) for part in (module, inspect.getmodule(rule)))
        source = b"".join(Path(file).read_bytes() for file in files if file)
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot load the rule {name} (looked in {', '.join(folders)}): {error!r:.200}") from None
    if hashlib.sha256(source).hexdigest() != plan.header.rule_sha256:
        raise InputError(f"the source of the rule {name} has changed since the run; restore it from rule_source.txt")
    return rule


def play_rule(plan: Plan, rule: Rule, rows: list[Row], checked: Columns, state: Row) -> tuple[Vector, Row]:
    """The weights, and the next state. Raises InputError if the rule fails.

    It is given the recorded values of the columns that have been `checked`: a rule may turn on their last bit.
    """
    names = ["round", "client_id", "scenario", "n_episodes", "d", *checked]
    names += [name for channel in plan.channels for name in (plan.events(channel), channel.rate)]
    state = copy.deepcopy(state)
    try:
        with redirect_stdout(sys.stderr):
            weights = np.array(rule([{name: row[name] for name in names} for row in rows], state), float)
        return weights.reshape(len(rows)) / weights.sum(), json.loads(json.dumps(state))
    except (Exception, SystemExit) as error:
        raise InputError(f"the rule failed when it was played again: {error!r:.200}") from None
