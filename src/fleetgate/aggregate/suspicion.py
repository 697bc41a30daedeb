"""Naming suspects. Each kind of evidence adds to a client's doubt, or takes from it down to 0: Page's CUSUM.

A doubt of 1 makes a suspect, for the rest of the run. So a gross fault is named at once, and a slight one if it lasts.
"""

import math
from collections.abc import Mapping
from typing import Any, Literal

from fleetgate.core.tensors import State

Ground = Literal["size", "drift", "claims", "frozen", "refused"]
# Above the first a ratio adds to the doubt, and its logarithm must add up to the second.
_SIZE = (10.0, 1.5)
_DRIFT = (6.0, 3.0)  # a few honest clients that are alike, and unlike the rest, reach 4 or 5
_MISREPORTED = 20  # episodes, beyond those that chance is allowed


def _of_ratio(ratio: float, harmless: float, total: float) -> float:
    return math.log(ratio / harmless) / total if ratio else -math.inf


def evidence(measures: Mapping[str, float]) -> dict[Ground, float]:
    """What one round adds to each doubt. A ground that was not measured is left out."""
    found: dict[Ground, float] = {}
    if "size_ratio" in measures:
        found["size"] = _of_ratio(measures["size_ratio"], *_SIZE)
    if "drift_ratio" in measures:
        found["drift"] = _of_ratio(measures["drift_ratio"], *_DRIFT)
    if "misreported" in measures:
        found["claims"] = (measures["misreported"] - measures["misreported_allowed"]) / _MISREPORTED
    if measures.get("frozen_changed"):
        found["frozen"] = 1.0
    if measures.get("refused"):
        found["refused"] = 1.0
    return found


def weigh(round_: int, measures: Mapping[int, Mapping[str, float]], state: State) -> None:
    """`state` gets the `doubts` that are open, and the `accusations`: one for each suspect and ground."""
    doubts, accusations = state.setdefault("doubts", {}), state.setdefault("accusations", [])
    named = {(each["client"], each["ground"]) for each in accusations}
    compared = sum("size_ratio" in own for own in measures.values())
    for client, own in sorted(measures.items()):
        for ground, more in evidence(own).items():
            if ground == "size" and compared < 3:  # of two, either may be the odd one
                continue
            doubt = doubts.pop(f"{ground}/{client}", 0.0) + more
            if (client, ground) in named:
                continue
            if doubt >= 1:
                accusations.append({"client": client, "ground": ground, "round": round_, "measures": dict(own)})
            elif doubt > 0:
                doubts[f"{ground}/{client}"] = doubt


def in_doubt(client: int, ground: Ground, state: State) -> bool:
    return f"{ground}/{client}" in state.get("doubts", {})


def suspects(state: Mapping[str, Any]) -> list[int]:
    return sorted({each["client"] for each in state.get("accusations", ())})
