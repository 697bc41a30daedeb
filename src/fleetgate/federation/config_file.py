"""Configs from presets, TOML files and KEY=VALUE overrides, and back to commented TOML."""

import json
import logging
import os
import tomllib
from collections.abc import Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import tomli_w

from fleetgate.core import approval
from fleetgate.core.errors import InputError, unknown
from fleetgate.core.files import read_toml, user_path
from fleetgate.core.settings import Settings, merged, validated
from fleetgate.federation.config import (
    BUILTIN_MODEL,
    MODEL_NAMES,
    NO_KEYS,
    RunConfig,
    flattened,
    protocol_keys,
    unread_keys,
)
from fleetgate.federation.presets import (
    DEFAULT,
    FLEET_ON_OWN_TASKS,
    FLEET_PRESETS,
    PRESETS,
    SAFEGUARDS,
    UNDER_A_BUDGET,
    fleet_schedule,
)
from fleetgate.learn.fleet.learner import FleetPpo
from fleetgate.sim.driving.own_client import OwnClient
from fleetgate.sim.driving.task import DrivingTask
from fleetgate.sim.own.outline import BUILTIN_TASKS, Outline
from fleetgate.sim.own.trial import outline
from fleetgate.store.interface import RunStore
from fleetgate.store.records import RunHeader

_COMMENT_COLUMN = 32
_UNDER_A_GENERIC_COST = {
    "penalty.lambda2": "Unused: this task has one generic cost",
    "penalty.lambda3": "Subtracted on each step with a cost",
    "sgda.lambda": "Weight of the cost rate in the score [chosen]",
    "sgda.mu": "Unused: this task has no V",
}
_OF_NO_LEARNER = ("arm", "engine", "namespace", "driving", "release", "defence", "operation")
log = logging.getLogger(__name__)


def load_config(
    file: Path | None = None,
    preset: str | None = None,
    overrides: Sequence[str] = (),
    base: Mapping[str, Any] | None = None,
    parent: RunConfig | None = None,
) -> RunConfig:
    """An override beats the file, which beats the preset, which beats the base or the run that this goes on from."""
    if preset is not None and preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    stated = _read(file) if file else {}
    given = overridden(stated, overrides)
    other_arm = "format_version" in stated and stated.get("arm") != given.get("arm")
    if other_arm and _has_fleet_learner(stated) != _has_fleet_learner(given):
        given = overridden(_for_other_learner(stated, given), overrides)
    defaults = _inherited(parent, preset, given) if parent else merged(base or {}, _preset_keys(preset, given))
    if isinstance(privacy := given.get("privacy"), Mapping) and privacy.get("epsilon", "off") != "off":
        defaults = merged(defaults, UNDER_A_BUDGET)
    config = _resolved(defaults, given, code_folders(file))
    # A file that states its format was printed with every key, so those say nothing of what its user meant.
    if unread := unread_keys(config, overridden({}, overrides) if "format_version" in given else given):
        log.warning(
            f"warning: the arm {config.arm} does not train with {', '.join(unread)}. The fleet learner's keys are in "
            "[fleet]; for the method's learners, name an arm such as E6"
        )
    return config


def over_preset(preset: str, given: Mapping[str, Any], what: str) -> RunConfig:
    """No code is imported: a task of the user's comes with its outline, as `own_task`."""
    values = _preset_keys(preset, given)
    if "own_task" in given:
        values = _defaults_for_task(values, Outline.model_validate(given["own_task"]))
    return validated(RunConfig, merged(values, given), what)


def _choice_of_arm(given: Mapping[str, Any]) -> dict[str, Any]:
    """A config that states its format means the method, unless it names another arm."""
    default = {"arm": "E6" if "format_version" in given else "fleet"}
    return default | {name: given[name] for name in ("arm", "arms") if name in given}


def _has_fleet_learner(given: Mapping[str, Any]) -> bool:
    enough = _choice_of_arm(given) | {"release": SAFEGUARDS["release"]}  # without which some arms are refused
    return isinstance(validated(RunConfig, enough, "config").find_arm().learner, FleetPpo)


def _preset_keys(preset: str | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """In the form that suits the arm."""
    preset = preset or ("protocol" if "format_version" in given else DEFAULT)
    task, keys = given.get("task", "driving"), PRESETS[preset]
    if preset == DEFAULT and task != "driving":
        keys = SAFEGUARDS  # it has no twin
    if not (FLEET_PRESETS[preset] and _has_fleet_learner(given)):
        return keys
    keys = merged(keys, FLEET_PRESETS[preset])
    if task not in BUILTIN_TASKS:
        keys = merged(keys, FLEET_ON_OWN_TASKS.get(preset, {}))
    rounds = given.get("rounds", keys["rounds"])
    return merged(keys, fleet_schedule(rounds)) if isinstance(rounds, int) else keys


def _inherited(parent: RunConfig, preset: str | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """The parent's keys. Those that a preset would set for a run's length or learner stay only while both do."""
    keys: dict[str, Any] = parent.every_key() | {"initial_model": BUILTIN_MODEL, "faults": []}
    keys["arms"] = {name: arm for name, arm in keys["arms"].items() if name == parent.arm}
    if not parent.release.enabled:
        keys = merged(keys, SAFEGUARDS)
    chosen = {name: keys[name] for name in ("task", "arm", "arms")} | dict(given)
    if preset is None and "format_version" not in given and _has_fleet_learner(chosen) == _has_fleet_learner(keys):
        rounds = given.get("rounds")
        return merged(keys, fleet_schedule(rounds)) if _has_fleet_learner(keys) and isinstance(rounds, int) else keys
    # Without a preset, only the learner changes.
    kept = {"arm": keys["arm"]} if preset else {name: keys[name] for name in _OF_NO_LEARNER if name in keys}
    return merged(_without(keys, _set_by_presets()), _preset_keys(preset, chosen)) | kept


def _set_by_presets() -> dict[str, Any]:
    """Every key that some preset sets, but for the parent's clients. The values mean nothing."""
    forms = (*PRESETS.values(), *FLEET_PRESETS.values(), *FLEET_ON_OWN_TASKS.values(), fleet_schedule(1))
    return {name: value for name, value in reduce(merged, forms).items() if name != "clients"}


def _without(keys: Mapping[str, Any], dropped: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _without(value, dropped[name]) if name in dropped else value
        for name, value in keys.items()
        if name not in dropped or isinstance(dropped[name], Mapping)
    }


def _for_other_learner(printed: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A printed config holds its preset's form for one kind of learner. This gives it the form for the other."""
    protocol, task = dict(flattened(protocol_keys())), {"task": printed.get("task", "driving")}
    stated = protocol | dict(flattened(printed))
    for preset in filter(FLEET_PRESETS.get, PRESETS):
        old, new = (
            protocol | dict(flattened(_preset_keys(preset, _choice_of_arm(x) | task))) for x in (printed, given)
        )
        differing = [name for name in new if name != "arm" and old[name] != new[name]]
        if all(stated[name] == old[name] for name in differing):
            return overridden(printed, [f"{name}={json.dumps(new[name])}" for name in differing])
    log.warning(
        "warning: the file's rounds, iterations and scoring were set for another kind of learner than this arm's, and "
        "stay as they are. `fleetgate config --set arm=...` prints those that suit it"
    )
    return dict(printed)


def code_folders(file: Path | None) -> list[Path]:
    """Where a user's part or task is looked for."""
    return [file.parent, Path()] if file else [Path()]


def with_overrides(values: Mapping[str, Any], overrides: Sequence[str]) -> RunConfig:
    """Only a task that an override names is approved: `values` may come from a run or a model."""
    return _resolved(values, overridden({}, overrides), code_folders(None))


def _resolved(defaults: Mapping[str, Any], given: Mapping[str, Any], folders: Sequence[Path]) -> RunConfig:
    """A user's task is imported and tried out, to learn its scenarios and sizes."""
    defaults = {name: value for name, value in defaults.items() if name != "parent"}
    given = {name: value for name, value in given.items() if name not in NO_KEYS}
    values = {name: value for name, value in merged(defaults, given).items() if name not in NO_KEYS}
    task = values.get("task")
    if isinstance(task, str) and task not in BUILTIN_TASKS:
        if "driving" in given:
            raise InputError(f"the [driving] keys do not apply to the task {task}")
        if "task" in given:
            approval.approve(task, folders)
        own = outline(task, defaults.get("own_task"))
        values = merged(_defaults_for_task(defaults, own), given) | {"own_task": own}
    return validated(RunConfig, values, "config")


def _defaults_for_task(defaults: Mapping[str, Any], own: Outline) -> dict[str, Any]:
    """Defaults are made for driving. A user should never be refused for a value that they did not set."""
    driving = validated(RunConfig, {**defaults, "task": "driving", "own_task": None}, "config")
    clients = min(driving.client_count, len(own.clients)) if "clients" in defaults else len(own.clients)
    n_eval = own.next_n_eval(driving.acceptance.n_eval)
    values = merged(defaults, {"clients": clients, "acceptance": {"n_eval": n_eval}})
    values.pop("driving", None)
    return values


def overridden(values: Mapping[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    return reduce(merged, map(_parse_override, overrides), dict(values))


def stored_config(header: RunHeader, overrides: Sequence[str] = ()) -> RunConfig:
    """A run's own config. Only the keys that are no part of its id can be overridden."""
    check_federation(header)
    config = validated(RunConfig, overridden(header.config, overrides), "config")
    check_only_operation(overrides)
    return config


def check_not_diverged(store: RunStore, overrides: Sequence[str]) -> None:
    """Or it would seem that new keys, such as `min_clients`, had been taken."""
    if overrides and store.status().state == "diverged":
        raise InputError(
            f"{store.name} has diverged, which is its result, so --set can change nothing. To train on from its "
            "release, use `fleetgate run --from` or `submit --from`, with --set operation.min_clients=two-thirds"
        )


def check_federation(header: RunHeader) -> None:
    if header.kind != "federation":
        raise InputError(
            f"{header.run_id} is a {header.kind} run, with no central model; see `fleetgate {header.kind} --help`"
        )


def check_only_operation(overrides: Sequence[str]) -> None:
    for override in overrides:
        if "operation" not in _parse_override(override):
            raise InputError(f"--set {override}: only operation.* keys can change once a run has begun")


def load_scenario(file: Path) -> OwnClient:
    """A site's own scenario: the keys of a [[clients]] table."""
    return validated(OwnClient, read_toml(file, "scenario"), f"scenario {file}").model_copy(update={"name": "own"})


def _read(file: Path) -> dict[str, Any]:
    values = read_toml(file, "config")
    kind = values.get("kind")
    if kind in ("peer", "coupling"):
        raise InputError(f"{file} is no federation's config; it is for `fleetgate {kind}`")
    # A path in a file is relative to that file.
    model = values.get("initial_model")
    if isinstance(model, str) and model not in (*MODEL_NAMES, ""):
        values["initial_model"] = os.path.join(file.parent, user_path(model))  # noqa: PTH118 (which keeps "./")
    return values


def parse_value(text: str) -> Any:
    try:
        (value,) = tomllib.loads(f"value = {text}").values()
    except (ValueError, RecursionError):
        return text  # a bare word, as in arm=E5
    return value


def as_overrides(settings: Mapping[str, Any]) -> list[str]:
    """From Python's values, NumPy's and paths. A table may be a mapping, or part of a dotted name."""
    if not (isinstance(settings, Mapping) and all(isinstance(name, str) for name in settings)):
        raise InputError("settings must map config keys to values, as in {'rounds': 50}")
    overrides = []
    for name, value in flattened(settings):
        try:
            overrides.append(f"{name}={_inline(value)}")
        except TypeError:
            raise InputError(
                f"{name} cannot be {value!r:.60}: a value is a number, text, a bool, a list or a table"
            ) from None
    return overrides


def _parse_override(override: str) -> dict[str, Any]:
    name, equals, text = (part.strip() for part in override.partition("="))
    if not (name and equals):
        raise InputError(f"--set takes KEY=VALUE, such as rounds=3; got {override!r}")
    value = parse_value(text)
    first, *rest = name.split(".")
    for part in reversed(rest):
        value = {part: value}
    return {first: value}


def with_listed_clients(config: RunConfig, only: str | None = None) -> RunConfig:
    """The same clients, each with its name, its knob levels and its world; or `only` those of one class."""
    task = config.build_task()
    if not isinstance(task, DrivingTask):
        raise InputError(f"only driving's clients can be listed; those of {config.task} are in its own definition")
    scenarios = [task.scenario(client.name) for client in task.clients()]
    stated = config.clients if isinstance(config.clients, list) else [OwnClient(**s.knobs._asdict()) for s in scenarios]
    named = [
        own.model_copy(update={"name": s.name, **s.knobs._asdict()}) for own, s in zip(stated, scenarios, strict=True)
    ]
    classes = [car.vehicle_class for car in task.cars()]
    if only and only not in classes:
        raise unknown("class of vehicle", only, classes)
    kept = [own for own, name in zip(named, classes, strict=True) if only in (None, name)]
    return config.model_copy(update={"clients": kept})


def to_toml(config: RunConfig) -> str:
    """Every key with its meaning. Reading the text back gives the same config."""
    values = config.every_key()
    if config.own_task:
        del values["driving"]
    faults = values.pop("faults")
    lines = commented(config, values, _UNDER_A_GENERIC_COST if config.generic_cost else {})
    if isinstance(config.clients, list):
        for client in values["clients"]:
            lines += ["", "[[clients]]", as_lines(client)]
    for fault in faults:
        lines += ["", "[[faults]]", as_lines(fault)]
    if config.arms:
        lines += ["", tomli_w.dumps({"arms": values["arms"]}).strip()]
    return "\n".join(lines) + "\n"


def commented(settings: Settings, values: Mapping[str, Any], meanings: Mapping[str, str]) -> list[str]:
    """The keys in `values` as lines of TOML, but for tables that the user names or lists."""
    return ["# [chosen] marks a value that the method leaves open.", *_table_lines(settings, values, "", meanings)]


def as_lines(table: Mapping[str, Any]) -> str:
    """For a table in a list, where an inner table's own heading would end it."""
    return "\n".join(_one_line(name, value) for name, value in table.items())


def _one_line(name: str, value: Any) -> str:
    return f"{name} = {_inline(value)}"


def _inline(value: Any) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return f"{{{', '.join(_one_line(*pair) for pair in value.items())}}}"
    if isinstance(value, list | tuple | range):
        return f"[{', '.join(map(_inline, value))}]"
    return tomli_w.dumps({"x": os.fspath(value) if isinstance(value, os.PathLike) else value})[4:-1]


def _table_lines(settings: Settings, values: Mapping[str, Any], path: str, meanings: Mapping[str, str]) -> list[str]:
    keys, tables = [], []
    for attribute, field in type(settings).model_fields.items():
        name, value = field.alias or attribute, getattr(settings, attribute)
        if name not in values:
            continue
        if isinstance(value, Settings):
            tables += [
                "",
                f"# {value.__doc__}",
                f"[{path}{name}]",
                *_table_lines(value, values[name], f"{path}{name}.", meanings),
            ]
        elif not (isinstance(value, dict) or (isinstance(value, list) and value and isinstance(value[0], Settings))):
            line = _one_line(name, values[name])
            keys.append(f"{line:<{_COMMENT_COLUMN}} # {meanings.get(path + name, field.description)}")
    return keys + tables
