"""A round's record: each server's work and energy, each link's fate, and the graph's connectivity."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from statistics import fmean
from typing import Any, NamedTuple, Self

import numpy as np

from fleetgate.core.arrays import Vector
from fleetgate.peer import graph, streams
from fleetgate.peer.config import EnergySettings, PeerConfig
from fleetgate.peer.graph import Link
from fleetgate.peer.messages import Report
from fleetgate.peer.streams import Purpose
from fleetgate.store.records import Row, encode

KINDS = ("data", "compute", "links")
FLAGS = ("ABSENT", "REJOINED", "LINKS_KEPT", "LINK_LOST", "MODEL_REFUSED", "DIVERGED", "MODEL_RESET")
ENERGIES = tuple(f"energy_{kind}" for kind in KINDS)


class EnergyCosts(NamedTuple):
    psi: float  # for each connected device
    tau: Vector  # for each sample processed, by server
    sigma: Vector  # for each model sent, by sender and then receiver

    @classmethod
    def of(cls, settings: EnergySettings, n: int, seed: int) -> Self:
        def costs_of(given: object, purpose: Purpose, cheap: float, dear: float, shape: tuple[int, ...]) -> Vector:
            if given == "drawn":
                return np.where(streams.uniform(seed, purpose, math.prod(shape)) < 0.5, dear, cheap).reshape(shape)
            return np.broadcast_to(np.array(given, np.float64), shape)

        cheap, dear = settings.link_costs
        tau = costs_of(settings.tau, Purpose.TAU, 1.0, 2.0, (n,))
        return cls(settings.psi, tau, costs_of(settings.sigma, Purpose.SIGMA, cheap, dear, (n, n)))


class Entry(NamedTuple):
    summary: Row
    servers: list[Row]  # of those that reported
    state: dict[str, Any]  # the round's `links` and `p`, and all that the next round needs


def model_list(hashes: Iterable[str | None]) -> bytes:
    """Each server's latest model, by its hash. The hash of this list stands for the run."""
    return encode({"servers": list(hashes)})


def server_rows(reports: Mapping[int, Report], costs: EnergyCosts, last: Entry | None) -> list[Row]:
    """With E_dt = psi x devices, E_cp = tau_i x samples, and sigma_ji for each model that came to server i."""
    rows = []
    for i, report in sorted(reports.items()):
        came = [receipt.sender for receipt in report.receipts if receipt.sender != i and receipt.fate != "away"]
        own = next(receipt for receipt in report.receipts if receipt.sender == i)
        spent = costs.psi * report.devices, float(costs.tau[i]) * report.samples, math.fsum(costs.sigma[came, i])
        seen = last.state["seen"][i] if last else None
        rows.append(
            report.model_dump(exclude={"receipts"})
            | dict(zip(ENERGIES, spent, strict=True))
            | {"own_importance": own.importance, "own_weight": own.weight}
            | {"model_reset": seen is not None and (report.from_round is None or report.from_round < seen)}
        )
    return rows


def link_rows(reports: Mapping[int, Report], costs: EnergyCosts, drawn: Iterable[Link]) -> dict[Link, Row]:
    """The links that servers used, and those that were drawn for an absent one."""
    rows: dict[Link, Row] = {(j, i): {"fate": "away"} for j, i in drawn if i not in reports}
    for i, report in reports.items():
        rows |= {(r.sender, i): r.model_dump(exclude={"sender"}) for r in report.receipts if r.sender != i}
    return {
        (j, i): {"sender": j, "receiver": i, "energy": 0.0 if row["fate"] == "away" else float(costs.sigma[j, i])} | row
        for (j, i), row in sorted(rows.items())
    }


def round_entry(
    config: PeerConfig,
    round_: int,
    servers: list[Row],
    links: Mapping[Link, Row],
    p: list[float],
    state: dict[str, Any],
    last: Entry | None,
) -> Entry:
    """`state` is the coordinator's own. The running totals are added to it."""
    n, present = config.servers, {row["server"]: row for row in servers}
    at_start = {
        "window": [],
        "models": [None] * n,
        "seen": [None] * n,
        "spent": [[0.0] * len(KINDS)] * n,
        "flagged": {},
    }
    before: dict[str, Any] = last.state if last else at_start
    mixed = [link for link, row in links.items() if row["fate"] == "mixed"]
    window = [*before["window"], [list(link) for link in mixed]][-config.connectivity.window :]
    models = [present[i]["model_sha256"] if i in present else before["models"][i] for i in range(n)]
    seen = [round_ if i in present else before["seen"][i] for i in range(n)]

    energy = {name: math.fsum(row[name] for row in servers) for name in ENERGIES}
    energy["energy"] = math.fsum(energy.values())
    absent, fates = sorted(set(range(n)) - present.keys()), {row["fate"] for row in links.values()}
    happened = {
        "ABSENT": absent,
        "REJOINED": last and present.keys() & set(last.summary["absent"]),
        "LINKS_KEPT": any(row["links_round"] != round_ for row in servers),
        "LINK_LOST": "away" in fates,
        "MODEL_REFUSED": fates & {"non-finite", "malformed"},
        "DIVERGED": any(row["diverged"] for row in servers),
        "MODEL_RESET": any(row["model_reset"] for row in servers),
    }
    in_window = len(graph.components(n, {(j, i) for each in window for j, i in each}))
    summary: Row = {
        "round": round_,
        **_mean_and_worst("performance", servers),
        **_mean_and_worst("test", servers),
        **_mean_and_worst("test_c_ind", servers, worst=max),
        **energy,
        "energy_so_far": energy["energy"] + (last.summary["energy_so_far"] if last else 0.0),
        "links_chosen": len(links),
        "links_mixed": len(mixed),
        "components": len(graph.components(n, mixed)),
        "window_components": in_window,
        "window_connected": in_window == 1 if len(window) == config.connectivity.window else None,
        "absent": absent,
        "flags": [flag for flag in FLAGS if happened[flag]],
        "model_sha256": hashlib.sha256(model_list(models)).hexdigest(),
    }
    spent = [
        [so_far + present.get(i, {}).get(name, 0.0) for so_far, name in zip(before["spent"][i], ENERGIES, strict=True)]
        for i in range(n)
    ]
    flagged = dict(Counter(before["flagged"]) + Counter(summary["flags"]))
    totals = {"window": window, "models": models, "seen": seen, "spent": spent, "flagged": flagged}
    return Entry(summary, servers, {"links": list(links.values()), "p": p} | state | totals)


def _mean_and_worst(name: str, servers: list[Row], worst: Callable[..., float | None] = min) -> Row:
    values = [row[name] for row in servers if row[name] is not None]
    return {name: fmean(values) if values else None, f"worst_{name}": worst(values, default=None)}
