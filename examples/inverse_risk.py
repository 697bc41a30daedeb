"""A weighting rule of your own: weigh each client by the inverse of its running collision bound.

fleetgate run examples/inverse_risk.toml --preset smoke
"""

from typing import Any


def inverse_risk(clients: list[dict[str, Any]], state: dict[str, Any]) -> list[float]:
    """`clients` holds this round's records, in client-id order. `state` is saved between rounds, as JSON.

    Return one weight a client. They need not sum to 1.
    """
    weights = []
    for client in clients:
        # By id, since a client may miss rounds; and as text, which is all that JSON has for keys.
        total, rounds = state.get(key := str(client["client_id"]), (0.0, 0))
        total, rounds = state[key] = total + client["cr_upper"], rounds + 1
        weights.append(client["p"] * rounds / total)
    return weights
