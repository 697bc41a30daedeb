"""Turning a config into a run: its starting model, its id and its manifests."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from fleetgate.core import approval
from fleetgate.core.environment import changes, environment
from fleetgate.core.errors import InputError, StorageError
from fleetgate.core.files import user_path
from fleetgate.core.user_code import import_named
from fleetgate.federation import seeds
from fleetgate.federation.arms import Arm
from fleetgate.federation.config import BUILTIN_MODEL, PROTOCOL_VERSION, RunConfig
from fleetgate.federation.config_file import to_toml
from fleetgate.federation.machines import MAY_DIFFER, MachineLog
from fleetgate.learn.fleet.learner import FleetPpo
from fleetgate.learn.learner import MethodLearner
from fleetgate.policy.model import Model, read_model
from fleetgate.sim.driving.shipped import SHIPPED_MODELS
from fleetgate.sim.own.task import OwnTask
from fleetgate.sim.task import Task
from fleetgate.store import lifecycle
from fleetgate.store.code import RULE_SOURCE, joined_source, stored_folders, stored_plugins
from fleetgate.store.interface import RunStore
from fleetgate.store.ledger import ledger
from fleetgate.store.lifecycle import ENVIRONMENT, RunDefinition
from fleetgate.store.migration import check_as_audited
from fleetgate.store.records import LEDGER, Row, RunHeader, decode, encode_checked, inherited_name
from fleetgate.store.verdicts import MANIFEST

MAX_CLIENT_ROUNDS = 500_000


def check_model_fits(model: Model, task: Task, source: str) -> None:
    sizes = (model.network.observation_size, model.network.action_size)
    needed = (task.observation_size, task.action_size)
    if (model.task, sizes) != (task.name, needed):
        raise InputError(
            f"model {source} is for the task {model.task!r} with {sizes[0]} inputs and {sizes[1]} actions, "
            f"but {task.name!r} has {needed[0]} and {needed[1]}"
        )


def initial_model(config: RunConfig, task: Task, model: Model | None = None) -> Model:
    """The one that the config names, unless it is given."""
    source, learner = config.initial_model, config.find_arm().learner
    if model is None and source == BUILTIN_MODEL:
        model = learner.first_model(task, config.hidden)
    model = model or read_model(SHIPPED_MODELS.get(source) or user_path(source))
    check_model_fits(model, task, source)
    if config.fleet.history not in (0, steps := model.network.history or 0) and isinstance(learner, FleetPpo):
        raise InputError(f"fleet.history is {config.fleet.history}, but the starting model has its own, of {steps}")
    width = model.network.hidden[0]
    if isinstance(learner, MethodLearner) and model.network.is_standard and width != config.hidden:
        raise InputError(
            f"model {source} has {width} hidden units, but the config asks for {config.hidden}; "
            "change `hidden`, or build a model to match with `fleetgate warmstart`"
        )
    return model


def _config_sha256(config: Row, model_sha256: str, rule_sha256: str | None) -> str:
    """The model counts by its content, not by its path."""
    identity = config | {"operation": None, "initial_model": model_sha256, "rule": rule_sha256}
    return lifecycle.identity_sha256(identity)


def define_run(
    config: RunConfig,
    rule_folders: Sequence[Path] = (),
    model: Model | None = None,
    earlier: Sequence[Model] = (),
    *,
    approve: bool = True,
) -> RunDefinition:
    """Check everything that can be checked before a run starts. No part of the run is written.

    `earlier` are the releases that it inherits.
    `approve` says that the user chose this config, and so the code that it names.
    """
    if config.client_count * config.rounds > MAX_CLIENT_ROUNDS:
        raise InputError(f"clients x rounds may be at most {MAX_CLIENT_ROUNDS:,}")
    task = config.build_task()
    model = initial_model(config, task, model)
    if config.parent:
        named = [each.model_sha256 for each in (config.parent, *config.parent.earlier)]
        if [each.sha256 for each in (model, *earlier)] != named:
            raise InputError("the models are not those of the run that this one goes on from")
    folders = list(dict.fromkeys(str(folder.resolve()) for folder in rule_folders))
    arm, imported = config.find_arm(), {}
    for kind, path in arm.plugins.items():
        if approve:
            approval.approve(path, folders)
        imported[kind] = import_named(kind, path, folders)
    arm.loaded(imported)  # which refuses what cannot be called
    source = joined_source(imported.values())
    rule_sha256 = hashlib.sha256(source).hexdigest() if imported else None
    learner = imported.get("learner")
    config = config.model_copy(update={"learner_sha256": learner.sha256 if learner else None})

    stored = config.as_dict()
    config_sha256 = _config_sha256(stored, model.sha256, rule_sha256)
    size = f"K{config.client_count}-T{config.rounds}-E{config.iterations}"
    documents = {
        "resolved_config.toml": to_toml(config.model_copy(update={"initial_model": f"blobs/{model.sha256}"})).encode(),
        MANIFEST: encode_checked({"task": task.name, **task.manifest()}, indent=1),
        seeds.DOCUMENT: encode_checked(seeds.seed_plan(config, task)),
    }
    documents |= {inherited_name(each.sha256): each.blob for each in earlier}
    if config.privacy.noisy:
        documents[LEDGER] = ledger(0)
    if imported:
        documents[RULE_SOURCE] = source
    name = f"{config.arm}-{size}-s{config.seed}-v{PROTOCOL_VERSION}" + ("-faults" if config.faults else "")
    code_folders = folders if imported or config.own_task else []
    return lifecycle.define(
        name, stored, config_sha256, model.blob, documents, rule_sha256=rule_sha256, rule_folders=code_folders
    )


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
        store.put_document(f"environment-from-round-{store.rounds_done()}.json", encode_checked(now, indent=1))
    if computes:
        differences += MachineLog(store).changes_here()
    return f"{'; '.join(dict.fromkeys(differences)):.2000}. {MAY_DIFFER}" if differences else None


def allow_task(header: RunHeader, config: RunConfig) -> None:
    """For a run that the user plays on this machine. Refuses a task of theirs that has changed."""
    if isinstance(task := config.build_task(), OwnTask):
        approval.request(config.task, stored_folders(header))
        try:
            task.load()
        except approval.NotApprovedError as error:
            error.add_note("If you edited it, restore it: a task that differs from the run's in its source is refused.")
            raise


def _check_undamaged(store: RunStore) -> None:
    header = store.header
    lifecycle.check_can_continue(store, _config_sha256(header.config, header.initial_model_sha256, header.rule_sha256))
    for name in (seeds.DOCUMENT, MANIFEST):
        decode(store.get_document(name), f"{name} of {store.name}")
    check_as_audited(store, max(store.rounds_done() - 1, 0))  # the next round needs only the last


def check_resumable(store: RunStore, config: RunConfig) -> Arm:
    """Refuse to go on from damaged records, or with other seeds or other code. Returns the arm, ready to play."""
    _check_undamaged(store)
    arm = config.find_arm()
    if "learner" in arm.plugins:
        approval.request(arm.plugins["learner"], stored_folders(store.header))  # for the sites that this process starts
    return arm.loaded(stored_plugins(store, arm.plugins))
