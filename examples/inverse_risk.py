"""A weighting rule of your own: weigh each client by the inverse of its running collision bound.

fleetgate run examples/inverse_risk.toml --preset smoke
"""

from typing import Any


def inverse_risk(clients: list[dict[str, Any]], state: dict[str, Any]) -> list[float]:
    """`clients` holds this round's records, in client-id order. `state` is saved between rounds, as JSON.

    Return one weight a client. They need not sum to 1.
    """
    totals = state.setdefault("cr_upper_totals", [0.0] * len(clients))
    for client in clients:
        totals[client["client_id"]] += client["cr_upper"]
    return [client["p"] / totals[client["client_id"]] for client in clients]
