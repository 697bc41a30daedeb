"""The clients of the preset `mixed`: the design's 16 scenarios, shared out between three kinds of operator."""

from typing import Any

from fleetgate.scenarios import design
from fleetgate.scenarios.levels import SuiteLevels

# For each class of vehicle: its runs of the design, whose mean difficulties are alike, and what else sets it apart.
_FLEETS: dict[str, tuple[tuple[int, ...], dict[str, Any]]] = {
    "light": ((1, 2, 7, 12, 14), {"noise": 0.01}),  # cheap sensors
    "medium": ((0, 3, 4, 8, 11, 15), {"friction": 0.8}),  # wet roads
    "heavy": ((5, 6, 9, 10, 13), {"delay": 1}),  # slow controls
}
# Some keep to roads of their own, with about as many junctions as their run of the design has.
_ROADS = {
    1: ["XTO", "OXS"],
    12: ["SCS", "CSX"],
    4: ["TOX", "OrT"],
    9: ["rRX", "RrT"],
    10: ["rSR", "XRr"],
    6: ["SCC", "CSr"],
}


def mixed_clients() -> list[dict[str, Any]]:
    """As a config's [[clients]] tables."""
    return [
        {
            "name": f"{vehicle}/{run:02d}",
            "vehicle": vehicle,
            **design.train_scenario(run, SuiteLevels()).knobs._asdict(),
        }
        | world
        | ({"roads": _ROADS[run]} if run in _ROADS else {})
        for vehicle, (runs, world) in _FLEETS.items()
        for run in runs
    ]
