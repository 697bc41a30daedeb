"""A finished fit in a store: one record, with the learnt weights and the result. It holds no observation."""

import hashlib
import json
from collections.abc import Sequence

import numpy as np
import safetensors.numpy

from fleetgate.core.errors import InputError, StorageError
from fleetgate.coupling.client import Client
from fleetgate.coupling.config import KIND
from fleetgate.coupling.estimators import estimator_sha256
from fleetgate.coupling.problem import Problem
from fleetgate.coupling.server import Server
from fleetgate.store import lifecycle
from fleetgate.store.catalog import Catalog
from fleetgate.store.contents import last_round
from fleetgate.store.interface import RunStore
from fleetgate.store.records import FORMAT_VERSION, RoundRecord, Row, decode, encode


def identity(problem: Problem) -> Row:
    """A fit's id and hashes. They follow from the numbers that were read, not from how the table spells them."""
    config, data = problem.config, hashlib.sha256(problem.timeline.follows.tobytes())
    for each in problem.observed:
        data.update(json.dumps([each.name, each.columns]).encode())
        data.update(np.where(np.isnan(each.values), np.inf, each.values + 0.0).tobytes())
    source = estimator_sha256(config, problem.folders)
    about = {"config": config.model_dump(mode="json"), "data_sha256": data.hexdigest(), "estimator_sha256": source}
    counted = about | {"config": config.model_dump(mode="json", exclude={"table"})}
    sha256 = lifecycle.identity_sha256(counted)
    run_id = lifecycle.run_id(_name(config.model_dump(), len(problem.observed)), sha256)
    return {"run_id": run_id, "config_sha256": sha256} | about


def _name(config: Row, clients: int) -> str:
    return f"{KIND}-M{clients}-s{config['seed']}-v{config['method_version']}"


def weights_file(clients: Sequence[Client], server: Server) -> bytes:
    owners = {f"client.{m}": client.weights for m, client in enumerate(clients)}
    owners |= {f"server.{m}": head.weights for m, head in server.heads.items()}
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
