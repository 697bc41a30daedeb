"""A finished fit in a store: one record, with the learnt weights and the result. It holds no observation."""

import hashlib
import json
from collections.abc import Mapping

import numpy as np
import safetensors.numpy

from fleetgate.core.errors import InputError, StorageError
from fleetgate.coupling.attention import Weights
from fleetgate.coupling.config import KIND, CouplingConfig
from fleetgate.coupling.estimators import estimator_sha256
from fleetgate.coupling.problem import Problem
from fleetgate.coupling.server import Server
from fleetgate.store import lifecycle
from fleetgate.store.catalog import Catalog
from fleetgate.store.contents import last_round
from fleetgate.store.interface import RunStore
from fleetgate.store.records import FORMAT_VERSION, RoundRecord, Row, decode, encode


def identity(problem: Problem) -> Row:
    """A fit's id and hashes."""
    data = hashlib.sha256(problem.timeline.follows.tobytes())
    for each in problem.observed:
        data.update(each.as_bytes())
    source = estimator_sha256(problem.config, problem.folders)
    return _identity(problem.config, len(problem.observed), data.hexdigest(), source)


def identity_of_sites(server: Server) -> Row:
    """From each client's own hash, which also covers its estimator. It is never that of a fit of one table."""
    accounts = {name: server.accounts[m] for m, name in enumerate(server.names)}
    hashes = json.dumps([(name, own.sha256) for name, own in accounts.items()])
    data = hashlib.sha256(server.timeline.follows.tobytes() + hashes.encode())
    estimators = {name: own.estimator[:200] for name, own in accounts.items()}
    return _identity(server.config, len(accounts), data.hexdigest(), None) | {"estimators": estimators}


def _identity(config: CouplingConfig, clients: int, data: str, source: str | None) -> Row:
    about = {"config": config.model_dump(mode="json"), "data_sha256": data, "estimator_sha256": source}
    sha256 = lifecycle.identity_sha256(about | {"config": config.model_dump(mode="json", exclude={"table"})})
    return {"run_id": lifecycle.run_id(_name(config.model_dump(), clients), sha256), "config_sha256": sha256} | about


def _name(config: Row, clients: int) -> str:
    return f"{KIND}-M{clients}-s{config['seed']}-v{config['method_version']}"


def weights_file(owners: Mapping[str, Weights]) -> bytes:
    tensors = {
        f"{owner}.{name}": np.ascontiguousarray(array) for owner, own in owners.items() for name, array in own.items()
    }
    return safetensors.numpy.save(tensors, {"fleetgate": json.dumps({"format_version": FORMAT_VERSION, "task": KIND})})


def store_fit(catalog: Catalog, result: Row, weights: bytes) -> RunStore:
    """A fit that the store already has is left as it is."""
    name = _name(result["config"], len(result["clients"]))
    config = {"kind": KIND, "rounds": 1, "settings": result["config"]}
    # A fit has no initial model and no episodes. One empty blob stands for both.
    definition = lifecycle.define(name, config, result["config_sha256"], encode({"episodes": []}), {})
    store = lifecycle.open_or_create(catalog, definition)
    if store.status().final:
        return store
    with store.lease() as lease, lifecycle.running(lease):
        if not store.rounds_done():
            summary = {"round": 0, "flags": [], "model_sha256": store.put_blob(weights)}
            models = {"published": result["model_sha256"], "result": store.put_blob(encode(result))}
            lease.commit_round(RoundRecord(0, summary, [], models, store.header.initial_model_sha256, {}))
    return store


def stored_result(store: RunStore) -> Row:
    if store.header.kind != KIND:
        raise InputError(f"{store.header.run_id} is no coupling fit, but of the kind {store.header.kind}")
    if not (record := last_round(store)):
        raise StorageError(f"{store.name} was cut short as it was being stored; fit it again")
    return {"format_version": FORMAT_VERSION} | decode(store.get_blob(record.models["result"]), store.name)
