"""A stored peer run, as a summary and as tables."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from fleetgate.peer.config import stored_peer_config
from fleetgate.peer.records import ENERGIES
from fleetgate.peer.runs import last_entry
from fleetgate.store.interface import RunStore
from fleetgate.store.records import RoundRecord, Row, decode
from fleetgate.store.verdicts import MANIFEST

_C_IND = ("test_c_ind", "worst_test_c_ind")
ROUND_COLUMNS = (
    *("round", "performance", "worst_performance", "test", "worst_test", *ENERGIES, "energy", "energy_so_far"),
    *("links_chosen", "links_mixed", "components", "window_components", "window_connected"),
    *("absent", "flags", "model_sha256", *_C_IND),
)
SERVER_COLUMNS = (
    *("round", "server", "devices", "samples", "performance", "gain", "test", *ENERGIES, "own_importance"),
    *("own_weight", "links_round", "from_round", "diverged", "model_reset", "model_sha256", "test_c_ind"),
)
LINK_COLUMNS = (
    *("round", "sender", "receiver", "fate", "p", "forced", "energy", "importance", "weight", "utility", "estimate"),
    *("drift_ratio", "kept"),
)


def server_rows(records: Iterable[RoundRecord]) -> list[Row]:
    return [row for record in records for row in record.clients]


def link_rows(records: Iterable[RoundRecord]) -> list[Row]:
    return [{"round": record.round} | row for record in records for row in record.state["links"]]


def totals(rounds: Sequence[Row]) -> Row:
    """From the rounds' summaries: how a run ended, and what it spent."""
    last = rounds[-1] if rounds else {}
    windows = [row["window_connected"] for row in rounds if row["window_connected"] is not None]
    return (
        {name: last.get(name) for name in ("performance", "worst_performance", "test", "worst_test", "model_sha256")}
        | {name: last.get(name) for name in _C_IND}
        | {"energy": last.get("energy_so_far", 0.0)}
        | {name: math.fsum(row[name] for row in rounds) for name in ENERGIES}
        | {"links_mixed": sum(row["links_mixed"] for row in rounds)}
        | {"connected_share": sum(windows) / len(windows) if windows else None}
        | {"flags": dict(Counter(flag for row in rounds for flag in row["flags"]))}
    )


def summarise_peer_run(store: RunStore) -> Row:
    config, header, status = stored_peer_config(store.header), store.header, store.status()
    rounds, last = store.summaries(), last_entry(store)
    return (
        {"run_id": header.run_id, "kind": config.kind, "created": header.created}
        | {"status": status.state, "reason": status.reason, "rounds_done": len(rounds)}
        | config.model_dump(include={"task", "seed", "servers", "rounds", "links", "aggregation"})
        | {"learner": config.as_dict().get("learner"), "defence": config.defence.enabled}
        | {"importance": config.dcmu.importance, "budget": config.budget}
        | {"window": config.connectivity.window, "guard": config.guarded}
        | {"heterogeneity": decode(store.get_document(MANIFEST), MANIFEST)["heterogeneity"]}
        | totals(rounds)
        | {"models": last.state["models"] if last else [None] * config.servers, "history": rounds}
    )
