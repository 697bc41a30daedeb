"""A peer run in a store, which holds the coordinator's records and no model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from fleetgate.core.errors import InputError, StorageError
from fleetgate.peer.checkpoints import Checkpoints
from fleetgate.peer.config import PeerConfig, peer_toml, protocol_tables
from fleetgate.peer.coordinator import Coordinator
from fleetgate.peer.records import EnergyCosts, Entry, model_list
from fleetgate.peer.task import build_task
from fleetgate.store import lifecycle, migration
from fleetgate.store.contents import last_round
from fleetgate.store.interface import OnLost, RunStore
from fleetgate.store.records import RoundRecord, Row, encode, encode_checked
from fleetgate.store.verdicts import MANIFEST


def _stored_form(config: PeerConfig) -> Row:
    """A key that format 1 lacks changes no peer run's id until it is used."""
    keys = config.as_dict()
    shared = protocol_tables(keys)
    format_1 = migration.PEER_KEYS | {
        name: table for name, table in migration.config_defaults().items() if name in shared
    }
    return migration.required_or_changed(keys, PeerConfig().model_dump(mode="json") | shared, format_1)


def _config_sha256(config: Row) -> str:
    return lifecycle.identity_sha256(config | {"operation": None})


def _name(config: PeerConfig) -> str:
    size = f"N{config.servers}-T{config.rounds}"
    return f"peer-{config.links}-{config.aggregation}-{size}-s{config.seed}-v{config.method_version}"


def run_id(config: PeerConfig) -> str:
    return lifecycle.run_id(_name(config), _config_sha256(_stored_form(config)))


def define_peer_run(config: PeerConfig) -> lifecycle.RunDefinition:
    costs = EnergyCosts.of(config.energy, config.servers, config.seed)
    drawn = {"tau": costs.tau.tolist(), "sigma": costs.sigma.tolist()}
    documents = {
        "resolved_config.toml": peer_toml(config).encode(),
        MANIFEST: encode_checked({"task": config.task, **build_task(config).manifest(), **drawn}, indent=1),
    }
    stored, no_models = _stored_form(config), model_list([None] * config.servers)
    return lifecycle.define(_name(config), stored, _config_sha256(stored), no_models, documents)


def last_entry(store: RunStore) -> Entry | None:
    record = last_round(store)
    return Entry(record.summary, record.clients, record.state) if record else None


def check_checkpoints(store: RunStore, folder: Path) -> None:
    """Refuse to go on if a server has lost its latest recorded round, since it would start from the initial model."""
    last = last_entry(store)
    for server, round_ in enumerate(last.state["seen"] if last else []):
        checkpoints = Checkpoints(folder, store.header.run_id, server)
        latest = checkpoints.latest()
        if round_ is not None and not (latest and latest.report.round >= round_):
            raise _missing(checkpoints, server, round_)


def recorded_model(store: RunStore, folder: Path, server: int) -> bytes:
    """The file of the server's latest model that the records name."""
    last = last_entry(store)
    round_ = last.state["seen"][server] if last else None
    if round_ is None:
        raise InputError(f"server {server} has finished no round")
    checkpoints = Checkpoints(folder, store.header.run_id, server)
    if checkpoint := checkpoints.load(round_):
        return checkpoint.model
    raise _missing(checkpoints, server, round_)


def _missing(checkpoints: Checkpoints, server: int, round_: int) -> StorageError:
    return StorageError(
        f"server {server}'s model of round {round_} is not in {checkpoints.folder}. "
        "The store holds no models: bring that folder from where the server ran"
    )


@contextmanager
def playing(
    store: RunStore, config: PeerConfig, on_lost: OnLost | None = None
) -> Iterator[tuple[Coordinator, Callable[[Entry], None]]]:
    """The coordinator, after the last recorded round, and a function that records the next."""
    lifecycle.check_can_continue(store, _config_sha256(store.header.config))
    with store.lease(on_lost) as lease:
        no_episodes = store.put_blob(encode({"episodes": []}))

        def record(entry: Entry) -> None:
            models = {"published": store.put_blob(model_list(entry.state["models"]))}
            round_ = entry.summary["round"]
            lease.commit_round(RoundRecord(round_, entry.summary, entry.servers, models, no_episodes, entry.state))

        store.set_progress({})
        with lifecycle.running(lease), lifecycle.heartbeat(lambda: store.set_progress({})):
            yield Coordinator(config, last_entry(store)), record
