"""Turning a config into a run: its starting model, its id and its manifests."""

import hashlib
import json
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from fleetgate.errors import InputError, StorageError
from fleetgate.federation import seeds
from fleetgate.federation.config import BUILTIN_MODEL, PROTOCOL_VERSION, RunConfig
from fleetgate.federation.config_file import to_toml
from fleetgate.federation.environment import changes, environment
from fleetgate.federation.machines import MAY_DIFFER, MachineLog
from fleetgate.federation.user_rule import UserRule, load_rule
from fleetgate.files import user_path
from fleetgate.scenarios.streams import GENERATOR_VERSION
from fleetgate.sim.model import Model, read_model
from fleetgate.sim.own.loading import allow
from fleetgate.sim.own.task import OwnTask
from fleetgate.sim.task import Task
from fleetgate.store.interface import RunStore
from fleetgate.store.records import RunHeader, decode, encode

ENVIRONMENT = "environment.json"
MAX_CLIENT_ROUNDS = 500_000


class RunDefinition(NamedTuple):
    header: RunHeader
    documents: dict[str, bytes]
    initial_model: bytes


def check_model_fits(model: Model, task: Task, source: str) -> None:
    sizes, needed = ((len(model.offset), len(model.parameters["log_std"])), (task.observation_size, task.action_size))
    if (model.task, sizes) != (task.name, needed):
        raise InputError(
            f"model {source} is for the task {model.task!r} with {sizes[0]} inputs and {sizes[1]} actions, "
            f"but {task.name!r} has {needed[0]} and {needed[1]}"
        )


def initial_model(config: RunConfig, task: Task, model: Model | None = None) -> Model:
    """The one that the config names, unless it is given."""
    source = config.initial_model
    model = model or (task.initial_model(config.hidden) if source == BUILTIN_MODEL else read_model(user_path(source)))
    check_model_fits(model, task, source)
    if (hidden := len(model.parameters["actor.0.bias"])) != config.hidden:
        raise InputError(
            f"model {source} has {hidden} hidden units, but the config asks for {config.hidden}; "
            "change `hidden`, or build a model to match with `fleetgate warmstart`"
        )
    return model


def _user_rule(config: RunConfig, folders: Sequence[str]) -> UserRule | None:
    rule = config.find_arm().rule
    return load_rule(rule, folders) if isinstance(rule, str) else None


def define_run(config: RunConfig, rule_folders: Sequence[Path] = (), model: Model | None = None) -> RunDefinition:
    """Check everything that can be checked before a run starts. Nothing is written."""
    if config.client_count * config.rounds > MAX_CLIENT_ROUNDS:
        raise InputError(f"clients x rounds may be at most {MAX_CLIENT_ROUNDS:,}")
    task = config.build_task()
    model = initial_model(config, task, model)
    folders = list(dict.fromkeys(str(folder.resolve()) for folder in rule_folders))
    rule = _user_rule(config, folders)
    rule_sha256 = rule.sha256 if rule else None

    # The model counts by its content, not by its path.
    identity = config.as_dict() | {"operation": None, "initial_model": model.sha256, "rule": rule_sha256}
    config_sha256 = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    size = f"K{config.client_count}-T{config.rounds}-E{config.iterations}"
    stored = config.as_dict()
    # Left out at its default, so that a release from before the audit can read the run.
    if config.operation.audit:
        del stored["operation"]["audit"]
    header = RunHeader(
        run_id=f"{config.arm}-{size}-s{config.seed}-v{PROTOCOL_VERSION}-{config_sha256[:10]}",
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        config=stored,
        config_sha256=config_sha256,
        initial_model_sha256=model.sha256,
        generator_version=GENERATOR_VERSION,
        rule_sha256=rule_sha256,
        rule_folders=folders if rule or config.own_task else [],
    )
    documents = {
        "resolved_config.toml": to_toml(config.model_copy(update={"initial_model": f"blobs/{model.sha256}"})).encode(),
        ENVIRONMENT: encode(environment(), indent=1),
        "scenario_manifest.json": encode({"task": task.name, **task.manifest()}, indent=1),
        seeds.DOCUMENT: encode(seeds.seed_plan(config, task)),
    }
    if rule:
        rule.check_imported()
        documents["rule_source.txt"] = rule.source
    return RunDefinition(header, documents, model.blob)


def note_environment(store: RunStore, *, computes: bool = True) -> str | None:
    """If this machine differs from the one that began the run, record it, and return a warning.

    One that `computes` takes the place of the run's sites and evaluators, so it is compared with those too.
    """
    now = environment()
    try:
        differences = changes(decode(store.get_document(ENVIRONMENT), ENVIRONMENT), now)
    except StorageError as error:
        differences = [str(error)]
    if differences:
        store.put_document(f"environment-from-round-{store.rounds_done()}.json", encode(now, indent=1))
    if computes:
        differences += MachineLog(store).changes_here()
    return f"{'; '.join(dict.fromkeys(differences)):.2000}. {MAY_DIFFER}" if differences else None


def stored_folders(header: RunHeader) -> list[str]:
    """Where a run's rule or task is looked for. The project may have moved."""
    return [*header.rule_folders, str(Path.cwd())]


def allow_task(header: RunHeader, config: RunConfig) -> None:
    """For a run that the user plays on this machine. Refuses a task of theirs that has changed."""
    if isinstance(task := config.build_task(), OwnTask):
        allow(config.task, stored_folders(header))
        task.load()


def check_generator(header: RunHeader) -> None:
    if header.generator_version != GENERATOR_VERSION:
        raise InputError(
            f"the run draws episodes with generator {header.generator_version}, and this Fleetgate has "
            f"{GENERATOR_VERSION}; resume it with the release that started it"
        )


def check_resumable(header: RunHeader, config: RunConfig) -> UserRule | None:
    """Refuse to go on with other seeds or another rule than the run began with. Returns a user's rule."""
    check_generator(header)
    rule = _user_rule(config, stored_folders(header))
    if rule and rule.sha256 != header.rule_sha256:
        raise InputError(
            f"the source of the rule {rule.name} has changed since the run began; "
            "restore it from rule_source.txt in the run's folder, or start a new run"
        )
    if rule:
        rule.check_imported()
    return rule
