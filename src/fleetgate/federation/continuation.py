"""Going on from a run's release or from a model: what the new run inherits. docs/releases.md has it in words."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fleetgate.core.errors import InputError
from fleetgate.federation.config import BUILTIN_MODEL, RunConfig
from fleetgate.federation.config_file import stored_config
from fleetgate.federation.interfaces import Assignment
from fleetgate.federation.lineage import Carried, Origin, Parent
from fleetgate.federation.schedule import client_scenarios
from fleetgate.policy.model import Model, decode_model
from fleetgate.store.contents import load_model, round_record
from fleetgate.store.interface import RunStore, checked_blob
from fleetgate.store.records import inherited_name
from fleetgate.store.releases import releases


class Start(NamedTuple):
    config: RunConfig
    model: Model | None = None  # if the config has a parent
    earlier: Sequence[Model] = ()


def from_model(config: RunConfig, model: Model) -> Start:
    return Start(config.model_copy(update={"parent": Parent(model_sha256=model.sha256)}), model)


def from_run(config: RunConfig, store: RunStore, remembered: Callable[[Assignment], bool]) -> Start:
    """`remembered` says whether the state with which one of the parent's clients began a round is at hand."""
    before, history, run_id = stored_config(store.header), releases(store), store.header.run_id
    release, older = history[-1], before.parent
    if before.find_arm().merge.per_client and len(history) > 1:
        raise InputError(f"{store.name} has a model for each client; `export --model FILE --client N` writes one")
    origins = list(older.earlier if older else ())
    origins += [Origin(model_sha256=each.model_sha256, run_id=run_id, round=each.round) for each in history]
    earlier = {each.model_sha256: each for each in origins if each.model_sha256 != release.model_sha256}
    started_trained = older.trained if older else before.initial_model != BUILTIN_MODEL
    parent = Parent(
        model_sha256=release.model_sha256,
        run_id=run_id,
        round=release.round,
        ancestors=[*older.ancestors, older.run_id] if older and older.run_id else [],
        earlier=list(earlier.values()),
        carried=[
            each
            for each in _matching_clients(config, before, store, release.round)
            if remembered(Assignment(run_id, each.round, each.parent_client))
        ],
        within_bound=release.within_bound,
        trained=started_trained or release.round is not None,
    )
    model = load_model(store, release.model_sha256)
    return Start(config.model_copy(update={"parent": parent}), model, earlier_models(parent, store))


def _matching_clients(config: RunConfig, before: RunConfig, store: RunStore, round_: int | None) -> list[Carried]:
    """A client takes over from one with the same scenario and learner, and from its own id where it can."""
    learner = config.find_arm().learner
    if round_ is None or not learner.initial_state() or learner.name != before.find_arm().learner.name:
        return []
    absent_since = dict(round_record(store, round_).state["absent_since"])
    theirs = [scenario.sha256 for scenario in client_scenarios(before)]
    by_scenario = {sha256: client for client, sha256 in enumerate(theirs)}
    sources = {
        client: client if theirs[client : client + 1] == [scenario.sha256] else by_scenario[scenario.sha256]
        for client, scenario in enumerate(client_scenarios(config))
        if scenario.sha256 in by_scenario
    }
    carried = (
        Carried(client=new, parent_client=old, round=absent_since.get(old, round_ + 1)) for new, old in sources.items()
    )
    return [each for each in carried if each.round]  # one that never trained has no state


def carried_from(parent: Parent) -> dict[int, Assignment]:
    """By client: where in its site's memory its first state lies."""
    return {each.client: Assignment(parent.run_id or "", each.round, each.parent_client) for each in parent.carried}


def inherited_model(store: RunStore, sha256: str) -> Model:
    """One of the earlier runs' releases. A run keeps its own copies, so its parent can be deleted."""
    source = f"{inherited_name(sha256)} of {store.name}"
    return decode_model(checked_blob(store.get_document(inherited_name(sha256)), sha256, source), source)


def earlier_models(parent: Parent, store: RunStore) -> list[Model]:
    """From the parent's store."""
    held = store.documents()
    hashes = (each.model_sha256 for each in parent.earlier)
    return [inherited_model(store, x) if inherited_name(x) in held else load_model(store, x) for x in hashes]
