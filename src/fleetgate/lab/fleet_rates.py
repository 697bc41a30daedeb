"""A fleet's rates on its own scenarios: for each class of vehicle, and for the client that fares worst."""

from collections.abc import Sequence
from typing import Any

from fleetgate.federation.report_card import paired_differences, report_card
from fleetgate.sim.episode import EpisodeResult, count
from fleetgate.sim.task import Suite

Results = Sequence[EpisodeResult]


def _rates(results: list[EpisodeResult]) -> dict[str, Any]:
    card = report_card(results, Suite("validation", []))
    return {name: value for name, value in card.items() if name != "scenarios"}


def class_rates(owners: Sequence[int], classes: Sequence[str], sides: Sequence[Results]) -> list[dict[str, Any]]:
    """`owners` has each episode's client, and `classes` each client's. A second side drove the same episodes."""
    rows = []
    for name in dict.fromkeys(classes[client] for client in owners):
        own, *other = ([r for r, c in zip(side, owners, strict=True) if classes[c] == name] for side in sides)
        row = {"vehicle": name, "clients": sorted({c for c in owners if classes[c] == name})} | _rates(own)
        rows.append(row | ({"against": _rates(other[0]), "change": paired_differences(own, other[0])} if other else {}))
    return rows


def worst_client(owners: Sequence[int], results: Results) -> dict[str, Any]:
    """By SR less C_ind, so that neither standing still nor rushing can hide."""
    by_client: dict[int, list[EpisodeResult]] = {}
    for client, result in zip(owners, results, strict=True):
        by_client.setdefault(client, []).append(result)
    rates = {client: count(own).rates() for client, own in by_client.items()}
    worst = min(rates, key=lambda client: rates[client]["sr"] - rates[client]["c_ind"])
    return {"client_id": worst, "scenario": by_client[worst][0].scenario, **rates[worst]}
