"""Reading a run's models and episodes from any store."""

from typing import TYPE_CHECKING

from fleetgate.errors import InputError
from fleetgate.store.interface import RunStore
from fleetgate.store.records import RoundRecord, Row, decode, learner_name

if TYPE_CHECKING:
    from fleetgate.sim.model import Model


def round_record(store: RunStore, round_: int) -> RoundRecord:
    (record,) = store.rounds(round_, round_ + 1)
    return record


def finished_round(store: RunStore, round_: int) -> RoundRecord:
    """For a number that a user gave."""
    done = store.rounds_done()
    if not 0 <= round_ < done:
        raise InputError(f"there is no round {round_}: the run has finished {done}, counted from 0")
    return round_record(store, round_)


def last_round(store: RunStore) -> RoundRecord | None:
    return next(reversed(store.rounds(store.rounds_done() - 1)), None)


def load_model(store: RunStore, sha256: str) -> "Model":
    from fleetgate.sim.model import decode_model  # which a reader of records has no use for

    return decode_model(store.get_blob(sha256), f"{sha256[:12]} of run {store.header.run_id}")


def published_model(store: RunStore, round_: int | None = None) -> "Model":
    """The model that a round published; by default the latest, which before any round is theta_0."""
    if round_ is None:
        last = last_round(store)
        return load_model(store, last.models["published"] if last else store.header.initial_model_sha256)
    sha256 = finished_round(store, round_).models["published"]
    if store.blob_size(sha256) is None:
        raise InputError(f"the model of round {round_} was pruned")
    return load_model(store, sha256)


def learner_hashes(record: RoundRecord) -> list[str]:
    """The clients' own models, in client-id order. Only an arm that never aggregates keeps any."""
    return [record.models[name] for row in record.clients if (name := learner_name(row["client_id"])) in record.models]


def final_models(store: RunStore) -> list["Model"]:
    """What the run has come to so far: the latest published model, or each learner's where nothing is shared."""
    if (last := last_round(store)) and (learners := learner_hashes(last)):
        return [load_model(store, sha256) for sha256 in learners]
    return [published_model(store)]


def own_scenario_clients(store: RunStore) -> list[int]:
    flagged = (row["round"] for row in store.summaries() if "OWN_SCENARIO" in row["flags"])
    rows = (row for round_ in flagged for row in round_record(store, round_).clients)
    return sorted({row["client_id"] for row in rows if row["own_scenario"]})


def server_episodes(store: RunStore, record: RoundRecord) -> list[Row]:
    episodes: list[Row] = decode(store.get_blob(record.episodes_sha256), f"round {record.round}'s episodes")["episodes"]
    return episodes
