"""Which vehicles start where. The rules and figures are MetaDrive's; the draws are the episode's own."""

import math
from typing import NamedTuple

from fleetgate.core.arrays import Record, Records
from fleetgate.core.jit import helper, kernel
from fleetgate.policy import compiled_draws as draws
from fleetgate.scenarios.draws import Component
from fleetgate.sim.driving.footprints import Shape, footprint
from fleetgate.sim.driving.road import Road
from fleetgate.sim.driving.scene import START_CLEARANCE, add_to_world, is_clear


class VehicleKind(NamedTuple):
    shape: Shape
    engine_force: tuple[float, float]
    brake_force: tuple[float, float]


EGO = 0
KIND_NAMES = ("default", "s", "m", "l", "xl")  # MetaDrive's
KIND_OF_CLASS = {"light": KIND_NAMES.index("s"), "medium": EGO, "heavy": KIND_NAMES.index("xl")}
KINDS = (
    VehicleKind(Shape(4.515 / 2, 1.852 / 2, 0.0), (750.0, 850.0), (80.0, 180.0)),
    VehicleKind(Shape(4.3 / 2, 1.7 / 2, 0.0), (350.0, 550.0), (35.0, 80.0)),
    VehicleKind(Shape(4.6 / 2, 1.85 / 2, 0.0), (650.0, 850.0), (60.0, 150.0)),
    VehicleKind(Shape(4.87 / 2, 2.046 / 2, 0.0), (450.0, 650.0), (60.0, 120.0)),
    VehicleKind(Shape(5.74 / 2, 2.3 / 2, 0.0), (500.0, 700.0), (50.0, 100.0)),
)
_EGO, _SLOTS, _TRAFFIC, _DRIVER = map(
    int, (Component.EGO, Component.TRAFFIC_SLOTS, Component.TRAFFIC, Component.DRIVER)
)


@kernel
def place_vehicle(actor: Record, vehicle: Record, kind: int, slot: Record, power: float) -> None:
    shape, engine, brake = KINDS[kind]
    add_to_world(actor, shape)
    actor.x, actor.y, actor.cos, actor.sin = slot.x, slot.y, math.cos(slot.heading), math.sin(slot.heading)
    vehicle.kind, vehicle.lane, vehicle.longitude, vehicle.heading = kind, slot.lane, slot.longitude, slot.heading
    # As in MetaDrive, one draw sets both forces.
    vehicle.engine_force = engine[0] + power * (engine[1] - engine[0])
    vehicle.brake_force = brake[0] + power * (brake[1] - brake[0])


@helper
def _next_slot(seed: int, block: int, slots: int, above: float) -> tuple[int, float]:
    """A block's slots are shuffled by a draw each. This is the one with the least draw above the given one."""
    best, least = -1, math.inf
    for slot in range(slots):
        draw = draws.uniform(seed, _SLOTS, block, slot)
        if above < draw < least:
            best, least = slot, draw
    return best, least


@kernel
def plan_vehicles(road: Road, ego_kind: int, density: float, seed: int, actors: Records, vehicles: Records) -> int:
    """The ego, then floor(capacity x density) vehicles for each block, in random slots. Returns how many in all.

    Where lanes overlap so can their slots. A slot that is too near a placed vehicle is passed over.
    """
    start = road.ego_slots[int(draws.uniform(seed, _EGO, 0, 0) * len(road.ego_slots))]
    place_vehicle(actors[0], vehicles[0], ego_kind, start, draws.uniform(seed, _EGO, 0, 1))
    count = 1
    for block in range(len(road.blocks)):
        wanted, rank = count + math.floor(road.blocks[block].capacity * density), -1.0
        while count < wanted:
            slot, rank = _next_slot(seed, block, road.blocks[block].slots, rank)
            if slot < 0:
                break
            slot += road.blocks[block].first_slot
            size, power = draws.uniform(seed, _TRAFFIC, slot, 0), draws.uniform(seed, _TRAFFIC, slot, 1)
            kind = 1 + (size >= 0.2) + (size >= 0.5) + (size >= 0.8)
            place_vehicle(actors[count], vehicles[count], kind, road.slots[slot], power)
            vehicles[count].block = block
            vehicles[count].driver_seed = int(draws.uniform(seed, _TRAFFIC, slot, 2) * 2**31)
            count += is_clear(footprint(actors[count]), actors[1:count], START_CLEARANCE)
    return count


@kernel
def overtake_timer(driver_seed: int, step: int, limit: int) -> int:
    """What an IDM driver's timer is set to on this step, if it is set."""
    return int(draws.uniform(driver_seed, _DRIVER, step, 0) * limit)
