"""A map as plain data: what placing actors needs to know of it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleetgate.core.arrays import Records, record

Points = NDArray[np.float64]  # (n, 2)
_FULL_CURVATURE = 1 / 25  # per metre: MetaDrive's tightest ordinary bend
_FULL_SIGHT = 50  # metres: the lidar's range
_SIGHT_STRIDE = 5


# A place where a vehicle can start. Lanes are numbered in the order of MetaDrive's road graph.
SLOT = record("longitude x y heading", ints="lane")
# A block's run of slots, and its number of vehicles at density 1.
BLOCK = record(ints="first_slot slots capacity")


class Route(NamedTuple):
    """The ego's carriageway, sampled at each whole metre along its leftmost lane."""

    length: float
    left_edge: Points
    right_edge: Points
    heading: NDArray[np.float64]
    has_kerb: NDArray[np.bool_]  # on the right; there is none inside a junction or beside a ramp
    block: NDArray[np.uint8]  # MetaDrive's letter for its kind
    block_number: NDArray[np.uint8]


class Road(NamedTuple):
    route: Route
    ego_slots: Records
    slots: Records
    blocks: Records


def curvature_score(route: Route) -> float:
    """D_kin of one map: mean absolute curvature, as a share of a 25 m bend's."""
    turning = np.abs(np.diff(np.unwrap(route.heading))).sum()
    return min(float(turning) / route.length / _FULL_CURVATURE, 1.0)


def blindness_score(route: Route) -> float:
    """D_perc of one map: the share of the next 50 m to which the line of sight leaves the carriageway."""
    centre = ((route.left_edge + route.right_edge) / 2)[::_SIGHT_STRIDE]
    half_width = np.linalg.norm(route.left_edge - route.right_edge, axis=1)[::_SIGHT_STRIDE] / 2
    reach = _FULL_SIGHT // _SIGHT_STRIDE
    hidden = []
    for here in range(len(centre) - reach):
        ahead = centre[here + 1 : here + reach + 1] - centre[here]
        sight = ahead / np.linalg.norm(ahead, axis=1, keepdims=True)
        # [i, j]: how far the road at j lies from the line of sight to i.
        aside = np.abs(np.outer(sight[:, 0], ahead[:, 1]) - np.outer(sight[:, 1], ahead[:, 0]))
        hidden.append(np.tril(aside > half_width[here + 1 : here + reach + 1]).any(axis=1).mean())
    return float(np.mean(hidden))
