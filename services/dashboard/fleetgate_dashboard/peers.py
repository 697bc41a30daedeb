"""Routes for a run without a central model: its energy ledger, its links and their connectivity."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Depends
from pydantic import Field

from fleetgate.core.errors import InputError, StorageError
from fleetgate.peer import graph, tables
from fleetgate.peer.config import KIND, PeerConfig, stored_peer_config
from fleetgate.peer.messages import Fate
from fleetgate.store.contents import finished_round
from fleetgate.store.interface import RunStore
from fleetgate.store.records import Row, State
from fleetgate_dashboard.history import listed_row, stalled_seconds
from fleetgate_dashboard.library import OpenRun
from fleetgate_dashboard.routing import Index, RunKey, Shape, TheCache, table

router = APIRouter(prefix="/peer-runs/{run}", tags=["peer runs"])


class PeerRun(Shape):
    key: str
    name: str
    run_id: str
    created: str
    status: State
    reason: str | None
    stalled_seconds: float | None = Field(description="How long a running run's coordinator has been silent")
    task: str
    seed: int
    servers: int
    rounds: int
    rounds_done: int
    links: str = Field(description="How they are picked")
    budget: float = Field(description="Links a round, for ring, random and utc")
    aggregation: str
    importance: str = Field(description="Which loss DCMU favours")
    window: int
    guard: bool
    heterogeneity: dict[str, float]
    performance: float | None = Field(description="The servers' mean in the latest round")
    worst_performance: float | None
    test: float | None = Field(description="On held-out cases, once the run has ended")
    worst_test: float | None
    test_c_ind: float | None = Field(description="In driving, the share of those episodes that were unsafe")
    worst_test_c_ind: float | None
    energy: float
    energy_data: float
    energy_compute: float
    energy_links: float
    connected_share: float | None = Field(description="Of the windows")
    flags: dict[str, int]
    model_sha256: str | None = Field(description="Of the list of the servers' models")


class PeerRound(Shape):
    round: int
    performance: float | None
    worst_performance: float | None
    test: float | None
    worst_test: float | None
    energy_data: float
    energy_compute: float
    energy_links: float
    energy: float
    energy_so_far: float
    links_chosen: int
    links_mixed: int
    components: int = Field(description="Strongly connected, by this round's links")
    window_components: int
    window_connected: bool | None = Field(description="Null until there is a whole window")
    absent: list[int]
    flags: list[str]
    model_sha256: str
    test_c_ind: float | None = None
    worst_test_c_ind: float | None = None


class PeerServer(Shape):
    round: int
    server: int
    devices: int
    samples: int
    performance: float
    gain: float
    test: float | None
    energy_data: float
    energy_compute: float
    energy_links: float = Field(description="Of the models that it received")
    own_importance: float | None
    own_weight: float
    links_round: int
    from_round: int | None
    diverged: bool
    model_reset: bool
    model_sha256: str
    test_c_ind: float | None = None


class PeerLink(Shape):
    round: int
    sender: int
    receiver: int
    fate: Fate
    p: float | None = Field(None, description="Its chance in that round's draw; null if it was kept from an earlier")
    forced: bool | None = None
    energy: float
    importance: float | None = None
    weight: float | None = None
    utility: float | None = None
    estimate: float | None = None
    drift_ratio: float | None = Field(None, description="The sender's lasting pull on the receiver, in the usual one")
    kept: float | None = Field(None, description="The share of the model's distance that the receiver's checks left")


class LinkUse(Shape):
    sender: int
    receiver: int
    rounds_mixed: int
    rounds_lost: int
    p: float = Field(description="Its chance in the latest round")


def _config(store: RunStore) -> PeerConfig:
    try:
        return stored_peer_config(store.header)
    except InputError as error:
        raise StorageError(f"{store.name} is damaged, or from a later Fleetgate: {error}") from None


def listed_peer_run(opened: OpenRun) -> Row:
    """Its row among all the runs."""
    store = opened.store
    config, status = _config(store), store.status()
    return (
        listed_row(opened.key, opened.name, store, status)
        | {"arm": f"{config.links} + {config.aggregation}", "seed": config.seed, "clients": config.servers}
        | {"task": config.task, "engine": config.engine if config.task == "driving" else None}
        | {"rounds": config.rounds, "rounds_done": store.rounds_done()}
        | {"stalled_seconds": stalled_seconds(store, status)}
    )


def _opened(cache: TheCache, run: RunKey) -> OpenRun:
    opened = cache.library.open(run)
    if opened.store.header.kind != KIND:
        raise InputError(f"the run {opened.name} is no peer run; the list of runs leads to it")
    return opened


Opened = Annotated[OpenRun, Depends(_opened)]


@router.get("")
def get_peer_run(opened: Opened) -> PeerRun:
    """How a peer run stands now."""
    return PeerRun(**tables.summarise_peer_run(opened.store) | listed_peer_run(opened))


@table(router, "/rounds", PeerRound)
def list_peer_rounds(opened: Opened) -> Sequence[Row]:
    """Each round's performance, energy and connectivity."""
    return opened.store.summaries()


@table(router, "/links", LinkUse)
def list_link_use(opened: Opened) -> Sequence[Row]:
    """Every link, and how often it was used."""
    records = opened.store.rounds(columns=("server",))
    if not records:
        return []
    used = Counter((row["sender"], row["receiver"], row["fate"] == "mixed") for row in tables.link_rows(records))
    return [
        {"sender": j, "receiver": i, "rounds_mixed": used[j, i, True], "rounds_lost": used[j, i, False], "p": p}
        for (j, i), p in zip(graph.all_links(_config(opened.store).servers), records[-1].state["p"], strict=True)
    ]


@table(router, "/rounds/{round}/servers", PeerServer)
def list_peer_servers(opened: Opened, round: Index) -> Sequence[Row]:
    """The ledger of one round, for each server that reported."""
    return tables.server_rows([finished_round(opened.store, round)])


@table(router, "/rounds/{round}/links", PeerLink)
def list_peer_links(opened: Opened, round: Index) -> Sequence[Row]:
    """The graph of one round."""
    return tables.link_rows([finished_round(opened.store, round)])
