"""The models that a user means by a run, a model file or a name, and the config that goes with them."""

from pathlib import Path

from fleetgate.core import approval, terminal
from fleetgate.core.errors import InputError
from fleetgate.core.settings import merged
from fleetgate.federation.config import RunConfig
from fleetgate.federation.config_file import stored_config, with_overrides
from fleetgate.federation.definition import check_model_fits, initial_model
from fleetgate.federation.personal_report import chosen, handed_models, personal_report
from fleetgate.federation.release_report import current_release
from fleetgate.federation.release_text import handed_out, model_name, personal_words
from fleetgate.policy.model import Model, decode_model, read_model
from fleetgate.sim.driving.settings import DrivingSettings
from fleetgate.sim.driving.shipped import SHIPPED_MODELS
from fleetgate.sim.driving.task import DrivingTask
from fleetgate.sim.own.loading import installed
from fleetgate.sim.own.outline import BUILTIN_TASKS
from fleetgate.sim.task import Suite, Task
from fleetgate.store.code import own_folders, stored_folders
from fleetgate.store.contents import finished_round
from fleetgate.store.interface import RunStore
from fleetgate.store.records import Row
from fleetgate.store.releases import chosen_round, models_of
from fleetgate.study.plan import guards
from fleetgate.workflow.runs import local_folder, naming_damage, open_run

# A file or folder with one of these names is reached as ./NAME.
NAMES = ("initial", *SHIPPED_MODELS)


def is_run(source: str) -> bool:
    return not (source in NAMES or Path(source).is_file() or source.endswith(".safetensors"))


def named_model(source: str) -> Model:
    if source == "initial":
        raise InputError("`initial` is where a run starts anyway; a folder or file of that name is ./initial")
    return read_model(SHIPPED_MODELS.get(source, Path(source)))


def _personal_row(store: RunStore, client: int | None) -> Row | None:
    rows = None if client is None else personal_report(store, stored_config(store.header))
    return next((row for row in rows or () if row["client_id"] == client), None)


def release_of(source: str, round_: int | None = None, client: int | None = None) -> Row | None:
    """The release that `source` stands for. The user is told which it is. None for a model, or a chosen round."""
    if not is_run(source):
        return None
    store = open_run(source)
    with naming_damage(store):
        config = stored_config(store.header)
        if round_ is not None:
            if (row := finished_round(store, round_).summary).get("release_outcome") == "ROLLBACK":
                back = model_name({"round": row["release_round"]})
                terminal.err(f"{source}: round {round_} was rolled back, so its working model is {back}.")
            if round_ == store.rounds_done() - 1 and (own := _personal_row(store, client)):
                terminal.err(
                    f"{source}: --round takes the personal model. {personal_words(own, config.generic_cost)[0]}"
                )
            return None
        release = current_release(store, store.summaries(), config)
        own = _personal_row(store, client)
    if own:
        terminal.err(f"{source}: {personal_words(own, config.generic_cost)[0]}")
        if own["personal"]:
            return release | {"round": store.rounds_done() - 1}
    terminal.err(f"{source}: {handed_out(release, config.generic_cost)}")
    return release


def single_model(source: str) -> Model:
    release_of(source)
    (model, *others), _ = models_and_config(source, None, [])
    if others:
        raise InputError(f"{source} has a model for each client; `export --model FILE --client N` writes one")
    return model


def models_and_config(
    source: str, round_: int | None, overrides: list[str], client: int | None = None
) -> tuple[list[Model], RunConfig]:
    """The model, or each of R1's, and the config under which to evaluate it."""
    if (round_, client) != (None, None) and not is_run(source):
        raise InputError(f"{'--client' if round_ is None else '--round'} goes with a run")
    if source == "initial":
        config = with_overrides({}, overrides)
        return [initial_model(config, config.build_task())], config
    if not is_run(source):
        models = [named_model(source)]
        # Only the user, never a model file, may name a module to import.
        named = any(override.partition("=")[0].strip() == "task" for override in overrides)
        if not named and models[0].task not in (*BUILTIN_TASKS, *installed()):
            raise InputError(f"model {source} is for the task {models[0].task!r:.70}; name it with --set task=...")
        config = with_overrides({"task": models[0].task}, overrides)
    else:
        store = open_run(source)
        with naming_damage(store):
            models = models_of(store, *chosen(store, round_, client))
        # The full map bank whatever the run's size, so that any two models meet the same episodes.
        values = merged(store.header.config, {"driving": {"maps_per_stratum": DrivingSettings().maps_per_stratum}})
        task = str(values["task"])
        approval.request(task, stored_folders(store.header))
        # Users edit their own task to add a suite, and then evaluate their old runs on it.
        if folders := own_folders(store.header):
            approval.approve(task, folders)
        config = with_overrides(values, overrides)
        now, then = config.own_task, values.get("own_task")
        if (now or then) and not (now and then and now.same_task(then)):
            terminal.err(f"warning: the task {config.task} is played as it is now, not as it was in {source}")
    check_model_fits(models[0], config.build_task(), source)
    return models, config


def models_against(first: str, task: Task, source: str) -> list[Model]:
    """To compare with `first`, in its task. No code that `source` names is imported."""
    if source == "initial" and is_run(first):
        store = open_run(first)
        return [decode_model(store.get_blob(store.header.initial_model_sha256), "that the run began with")]
    if source == "initial":
        return [task.initial_model(RunConfig().hidden)]
    if is_run(source):
        store = open_run(source)
        with naming_damage(store):
            models = models_of(store, chosen_round(store, None))
    else:
        models = [named_model(source)]
    check_model_fits(models[0], task, source)
    return models


def models_by_client(source: str, round_: int | None, task: Task, common: list[Model]) -> list[Model]:
    """What each of the task's clients is handed. `common` is what `source` stands for without a client."""
    store = open_run(source) if is_run(source) else None
    config = store and stored_config(store.header)
    if not (store and config and (len(common) > 1 or config.find_arm().merge.personal)):
        return common * len(task.clients())
    if config.client_count != len(task.clients()):
        raise InputError(f"{source} has models for {config.client_count} clients, and not {len(task.clients())}")
    if len(common) > 1:
        return common
    with naming_damage(store):
        if round_ is not None:
            terminal.err(f"{source}: --round takes every personal model, whether or not it passed its test.")
            last, _ = chosen(store, round_, 0)  # which refuses any other round
            return [models_of(store, last, client)[0] for client in range(config.client_count)]
        handed = handed_models(store, chosen_round(store, None), by_client=True)
        return handed if len(handed) > 1 else handed * config.client_count


def models_alone(sources: list[str], task: Task) -> dict[str, Model]:
    """By class of vehicle: the release of a run in which that class's clients federated with no others."""
    if not isinstance(task, DrivingTask):
        raise InputError("--alone compares classes of vehicle, and only driving has any")
    found = {}
    for source in sources:
        theirs = stored_config(open_run(source).header).build_task()
        name = theirs.cars()[0].vehicle_class if isinstance(theirs, DrivingTask) else ""
        ours = [s.sha256 for s, car in zip(task.clients(), task.cars(), strict=True) if car.vehicle_class == name]
        if sorted(ours) != sorted(scenario.sha256 for scenario in theirs.clients()):
            raise InputError(f"the clients of {source} are not one class of this fleet; `config --only` lists one")
        if name in found:
            raise InputError(f"--alone names two runs of the class {name}")
        found[name] = single_model(source)
    return found


def trained_task(source: str) -> Task | None:
    """As it was when a run trained, whatever is set for its evaluation."""
    return stored_config(open_run(source).header).build_task() if is_run(source) else None


def check_unsealed(source: str, name: str, suite: Suite) -> None:
    if source not in NAMES:
        guards.check_unsealed(local_folder(open_run(source)) if is_run(source) else Path(source), name, suite.role)
