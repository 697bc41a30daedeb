"""Which vehicles start where. The rules and figures are MetaDrive's; the draws are the episode's own."""

import math
from typing import NamedTuple

import numpy as np

from fleetgate.scenarios import draws
from fleetgate.scenarios.draws import Component
from fleetgate.sim.driving.footprints import Footprint, Shape, within
from fleetgate.sim.driving.road import Road, Slot

START_CLEARANCE = 1.0  # metres between any two actors as they appear


class VehicleKind(NamedTuple):
    name: str  # MetaDrive's
    shape: Shape
    engine_force: tuple[float, float]
    brake_force: tuple[float, float]


EGO = VehicleKind("default", Shape(4.515 / 2, 1.852 / 2), (750, 850), (80, 180))
TRAFFIC = (
    VehicleKind("s", Shape(4.3 / 2, 1.7 / 2), (350, 550), (35, 80)),
    VehicleKind("m", Shape(4.6 / 2, 1.85 / 2), (650, 850), (60, 150)),
    VehicleKind("l", Shape(4.87 / 2, 2.046 / 2), (450, 650), (60, 120)),
    VehicleKind("xl", Shape(5.74 / 2, 2.3 / 2), (500, 700), (50, 100)),
)
_CUMULATIVE_SHARES = np.cumsum((0.2, 0.3, 0.3))


class Vehicle(NamedTuple):
    kind: VehicleKind
    slot: Slot
    engine_force: float
    brake_force: float
    driver_seed: int = 0

    @property
    def footprint(self) -> Footprint:
        return Footprint(self.kind.shape, self.slot.x, self.slot.y, self.slot.heading)


def _vehicle(kind: VehicleKind, slot: Slot, power: float, driver_seed: int = 0) -> Vehicle:
    # As in MetaDrive, one draw sets both forces.
    engine, brake = (low + power * (high - low) for low, high in (kind.engine_force, kind.brake_force))
    return Vehicle(kind, slot, engine, brake, driver_seed)


def plan_ego(road: Road, seed: int) -> Vehicle:
    lane, power = draws.uniform(seed, Component.EGO, 2).tolist()
    return _vehicle(EGO, road.ego_slots[int(lane * len(road.ego_slots))], power)


def plan_traffic(road: Road, density: float, seed: int) -> list[list[Vehicle]]:
    """Each block's vehicles: floor(capacity x density) of them, in random slots.

    Where lanes overlap so can their slots. A slot that is too near a placed vehicle is passed over.
    """
    blocks: list[list[Vehicle]] = []
    placed: list[Footprint] = []
    first_entity = 0
    for block, (slots, capacity) in enumerate(road.traffic_slots):
        vehicles: list[Vehicle] = []
        for index in draws.permutation(seed, Component.TRAFFIC_SLOTS, len(slots), block).tolist():
            if len(vehicles) == math.floor(capacity * density):
                break
            size, power, driver = draws.uniform(seed, Component.TRAFFIC, 3, first_entity + index).tolist()
            kind = TRAFFIC[int(np.searchsorted(_CUMULATIVE_SHARES, size, side="right"))]
            vehicle = _vehicle(kind, slots[index], power, int(driver * 2**31))
            if not any(within(vehicle.footprint, other, START_CLEARANCE) for other in placed):
                vehicles.append(vehicle)
                placed.append(vehicle.footprint)
        blocks.append(vehicles)
        first_entity += len(slots)
    return blocks
