"""Beginning a run: afresh, from a model, or from another run."""

from collections.abc import Sequence
from pathlib import Path

from fleetgate.core import approval, terminal
from fleetgate.core.errors import InputError
from fleetgate.core.imports import module_files
from fleetgate.federation import continuation
from fleetgate.federation.client.memory import ClientMemory
from fleetgate.federation.config import RunConfig
from fleetgate.federation.config_file import code_folders, load_config, stored_config
from fleetgate.federation.definition import define_run
from fleetgate.federation.server.webhook import Webhook
from fleetgate.report.wording import counted
from fleetgate.store.code import own_folders, remember_as_own, stored_folders
from fleetgate.store.deleting import CLIENT_STATE
from fleetgate.store.embedded import DATABASE, EmbeddedStore
from fleetgate.store.interface import RunStore
from fleetgate.store.migration import check_as_audited
from fleetgate.workflow.model_sources import is_run, named_model
from fleetgate.workflow.runs import check_same_operation, configured_store, local_folder, naming_damage, open_run

_first_seen: dict[str, bytes] = {}  # the user's modules, by their paths in a project


def new_run(
    source: str | None,
    file: Path | None,
    preset: str | None,
    overrides: Sequence[str],
    out: Path | None,
    *,
    trust_code: bool = False,
    reuse: bool = False,
) -> RunStore:
    """Stored, and not yet played. `reuse` is for a process that calls again: the same run from before will do."""
    start, folders, memory = starting(source, file, preset, overrides, trust_code, here=True)
    if start.config.uses_cuda:
        from fleetgate.learn.torch_networks import check_device

        check_device("cuda")
    if reuse:
        _check_not_edited(start.config, [*code_folders(file), *folders])
    definition = define_run(start.config, [*code_folders(file), *folders], start.model, start.earlier)
    Webhook()  # which checks its address
    if reuse and (earlier := _stored(definition.header.run_id, out)):
        check_same_operation(earlier, start.config)
        return earlier
    store = EmbeddedStore.create(out, *definition) if out else configured_store().create(*definition)
    remember_as_own(store.header)
    if memory and start.config.parent:
        for state in continuation.carried_from(start.config.parent).values():
            ClientMemory(local_folder(store) / CLIENT_STATE).take(state, memory)
    return store


def _check_not_edited(config: RunConfig, folders: Sequence[Path]) -> None:
    for name, source in module_files(folders, config.named_modules).items():
        if _first_seen.setdefault(name, source) != source:
            raise InputError(
                f"{name} is not the file that this Python has imported under that name. Python imports a module "
                "once, so restart it, or the notebook's kernel"
            )


def _stored(run_id: str, out: Path | None) -> RunStore | None:
    if out is None:
        return configured_store().find(run_id)
    store = EmbeddedStore(out) if (out / DATABASE).exists() else None
    return store if store and store.header.run_id == run_id else None


def starting(
    source: str | None, file: Path | None, preset: str | None, overrides: Sequence[str], trust_code: bool, *, here: bool
) -> tuple[continuation.Start, list[Path], ClientMemory | None]:
    """Where a new run starts; and of its parent, the folders with its own code, and its clients' memory.

    Clients that are not `here` are trusted to have kept theirs.
    """
    if source is None:
        return continuation.Start(load_config(file, preset, overrides)), [], None
    if any(override.partition("=")[0].strip() == "initial_model" for override in overrides):
        raise InputError("--from names the starting model, so leave out initial_model")
    if not is_run(source):
        return continuation.from_model(load_config(file, preset, overrides), named_model(source)), [], None
    store = open_run(source)
    check_as_audited(store)
    folders, memory = _code_folders(store, trust_code), ClientMemory(local_folder(store) / CLIENT_STATE)
    with naming_damage(store):
        config = load_config(file, preset, overrides, parent=stored_config(store.header))
        start = continuation.from_run(config, store, memory.holds if here else lambda _: True)
    parent, clients = start.config.parent, start.config.client_count
    assert parent
    if parent.round is None:
        terminal.err(
            f"warning: {source} released nothing, so this run starts where that one did. To go on from a working "
            "model, promote it first with `fleetgate releases`"
        )
    elif start.config.find_arm().learner.initial_state() and len(parent.carried) < clients:
        terminal.err(
            f"{len(parent.carried)} of {counted(clients, 'client')} carry on a learner's state from {source}. The "
            "others start afresh: it has no state for their scenario and learner"
        )
    return start, folders, memory


def _code_folders(store: RunStore, trust_code: bool) -> list[Path]:
    """A run can come from anyone, so its config alone makes nothing be imported."""
    config = stored_config(store.header)
    named = [*config.find_arm().plugins.values(), *([config.task] if ":" in config.task else [])]
    folders = stored_folders(store.header) if trust_code else own_folders(store.header)
    if named and not folders:
        raise approval.NotApprovedError(
            f"{store.name} names the code {', '.join(named)}, and you did not begin that run here. Read that code, "
            "and if you trust it, pass --trust-code"
        )
    for name in named:
        approval.approve(name, folders)
    return [Path(folder) for folder in folders] if named else []
