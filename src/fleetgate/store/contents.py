"""Reading a run's models and episodes from any store."""

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING

from fleetgate.core.errors import InputError, StorageError
from fleetgate.store.interface import RunStore
from fleetgate.store.records import STATE_TENSORS, RoundRecord, Row, decode, learner_name, personal_name

if TYPE_CHECKING:
    from fleetgate.policy.model import Model
    from fleetgate.sim.episode import EpisodeResult


def round_record(store: RunStore, round_: int) -> RoundRecord:
    for record in store.rounds(round_, round_ + 1):
        return record
    raise StorageError(f"round {round_} is missing from {store.name}")


def finished_round(store: RunStore, round_: int) -> RoundRecord:
    """For a number that a user gave."""
    done = store.rounds_done()
    if not 0 <= round_ < done:
        raise InputError(f"there is no round {round_}: the run has finished {done}, counted from 0")
    return round_record(store, round_)


def last_round(store: RunStore) -> RoundRecord | None:
    done = store.rounds_done()
    return round_record(store, done - 1) if done else None


def load_model(store: RunStore, sha256: str) -> "Model":
    from fleetgate.policy.model import decode_model  # which a reader of records has no use for

    return decode_model(store.get_blob(sha256), f"{sha256[:12]} of run {store.header.run_id}")


def learner_hashes(record: RoundRecord) -> list[str]:
    """The clients' own models, in client-id order. Only an arm that never aggregates keeps any."""
    return _by_client(record, learner_name)


def personal_hashes(record: RoundRecord) -> list[str]:
    """Likewise the personal models, which the last round keeps, whether or not they passed their tests."""
    return _by_client(record, personal_name)


def _by_client(record: RoundRecord, name_of: Callable[[int], str]) -> list[str]:
    names = itertools.takewhile(record.models.__contains__, map(name_of, itertools.count()))
    return [record.models[name] for name in names]


def published_blobs(record: RoundRecord) -> set[str]:
    """All that it takes to go on from this round: its published models, and the server's tensors."""
    blobs = {record.models["published"], *learner_hashes(record), *personal_hashes(record)}
    if STATE_TENSORS in record.models:
        blobs.add(record.models[STATE_TENSORS])
    return blobs


def published_models(
    store: RunStore, round_: int | None = None, client: int | None = None, *, start: bool = False
) -> list["Model"]:
    """A round's working model, by default the latest's, or each learner's. Before any, or with `start`, theta_0."""
    record = None if start else last_round(store) if round_ is None else finished_round(store, round_)
    hashes = learner_hashes(record) if record else []
    if client is not None and start and (last := last_round(store)):
        hashes = [store.header.initial_model_sha256] * len(learner_hashes(last))  # where each of them began
    if client is not None:
        hashes = hashes or (personal_hashes(record) if record else [])
        if not hashes:
            raise InputError("--client picks a client's own or personal model, and this run has a single model")
        if not 0 <= client < len(hashes):
            raise InputError(f"there is no client {client}: the run has {len(hashes)}, counted from 0")
        hashes = [hashes[client]]
    hashes = hashes or [record.models["published"] if record else store.header.initial_model_sha256]
    if round_ is not None and any(store.blob_size(sha256) is None for sha256 in hashes):
        raise InputError(f"the model of round {round_} was pruned")
    return [load_model(store, sha256) for sha256 in hashes]


def published_model(
    store: RunStore, round_: int | None = None, client: int | None = None, *, start: bool = False
) -> "Model":
    model, *others = published_models(store, round_, client, start=start)
    if others:
        raise InputError(
            f"arm {store.header.config['arm']} keeps a model for each of its {1 + len(others)} clients, and never "
            "averages them; `export --model FILE --client N` writes one"
        )
    return model


def own_scenario_clients(store: RunStore) -> list[int]:
    flagged = (row["round"] for row in store.summaries() if "OWN_SCENARIO" in row["flags"])
    rows = (row for round_ in flagged for row in round_record(store, round_).clients)
    return sorted({row["client_id"] for row in rows if row["own_scenario"]})


def server_episodes(store: RunStore, record: RoundRecord) -> list[Row]:
    episodes: list[Row] = decode(store.get_blob(record.episodes_sha256), f"round {record.round}'s episodes")["episodes"]
    return episodes


def episode_results(store: RunStore, record: RoundRecord, *purposes: str) -> list[list["EpisodeResult"]]:
    """A round's stored episodes of each purpose."""
    from fleetgate.sim.episode import EpisodeResult

    results: dict[str, list[EpisodeResult]] = {purpose: [] for purpose in purposes}
    for row in server_episodes(store, record):
        if row["purpose"] in results:
            fields = (row[name] for name in ("scenario", "seed", "outcome", "proximity", "reward", "steps", "measures"))
            results[row["purpose"]].append(EpisodeResult(*fields))
    return list(results.values())
