"""From a plan to the config of each of its runs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from fleetgate.core.errors import InputError
from fleetgate.core.files import user_path
from fleetgate.core.settings import merged
from fleetgate.federation.config import MODEL_NAMES, RunConfig
from fleetgate.federation.config_file import over_preset
from fleetgate.federation.definition import define_run, initial_model
from fleetgate.policy.model import Model, read_model
from fleetgate.scenarios.streams import Namespace
from fleetgate.store.lifecycle import RunDefinition
from fleetgate.study.folder import Workspace
from fleetgate.study.plan.settings import StudyPlan

Keys = Mapping[str, Any]  # config keys by dotted name
SCALE_LETTERS = {"clients": "K", "rounds": "T", "iterations": "E"}


def nested(keys: Keys) -> dict[str, Any]:
    tables: dict[str, Any] = {}
    for name, value in keys.items():
        for part in reversed(name.split(".")):
            value = {part: value}
        tables = merged(tables, value)
    return tables


def run_config(plan: StudyPlan, arm: str, seed: int, namespace: Namespace, *layers: Keys) -> RunConfig:
    """[run], with each layer laid over it in turn."""
    # A config that states its format resolves over the protocol, whatever the defaults are.
    values = ({"format_version": plan.format_version} if plan.preset == "protocol" else {}) | plan.run
    for layer in (*layers, {"arm": arm, "seed": seed, "namespace": namespace, "operation.own_scenarios": False}):
        values = merged(values, nested(layer))
    return over_preset(plan.preset, values, "[run]")


@contextmanager
def blamed_on(where: str) -> Iterator[None]:
    """Make an error in a config name the table that was laid over [run], where [run] itself is known to be valid."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {str(error).removeprefix('bad [run]:').strip()}") from None


def arm_config(plan: StudyPlan, label: str, seed: int, decided: Keys) -> RunConfig:
    """What the pilots decided beats [run], and the arm's own keys beat both."""
    arm = plan.arms[label]
    try:
        return run_config(plan, arm.arm or label, seed, "main", decided, arm.set)
    except InputError as error:
        try:
            run_config(plan, "E6", 0, "main")
        except InputError as common:
            if str(common) == str(error):  # the fault is [run]'s own
                raise error from None
        with blamed_on(f"[arms.{label}]"):
            raise


def starting_model(study: Workspace, config: RunConfig) -> Model:
    """A path is relative to the study's folder."""
    named = config.initial_model
    return initial_model(
        config, config.build_task(), None if named in MODEL_NAMES else read_model(study.folder / user_path(named))
    )


def define(study: Workspace, config: RunConfig, *, approve: bool = True) -> RunDefinition:
    return define_run(config, [study.folder], starting_model(study, config), approve=approve)


def scale(config: RunConfig) -> str:
    return f"K {config.client_count}, T {config.rounds}, E {config.iterations}"
