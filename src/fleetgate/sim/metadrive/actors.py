"""MetaDrive bodies for the cast's vehicles and people."""

import math
from typing import Any

from metadrive.component.traffic_participants.cyclist import Cyclist
from metadrive.component.traffic_participants.pedestrian import Pedestrian
from metadrive.component.vehicle.vehicle_type import vehicle_type

from fleetgate.sim.driving.footprints import CYCLIST, Footprint, Shape
from fleetgate.sim.driving.vehicles import Vehicle


def spawn_vehicle(core: Any, vehicle: Vehicle, friction: float = 1.0) -> Any:
    config = {"spawn_lane_index": vehicle.slot.lane, "spawn_longitude": vehicle.slot.longitude}
    body = core.spawn_object(vehicle_type[vehicle.kind.name], vehicle_config=config, random_seed=0)
    body.config["max_engine_force"], body.config["max_brake_force"] = (vehicle.engine_force, vehicle.brake_force)
    # MetaDrive refuses wheel_friction in a config, and the front two of its own `wheels` point to freed memory.
    for wheel in body.system.getWheels():
        wheel.setFrictionSlip(body.config["wheel_friction"] * friction)
    return body


def vehicle_footprint(body: Any, shape: Shape) -> Footprint:
    x, y, _ = body.origin.getPos()
    vx, vy, _ = body.body.getLinearVelocity()
    return Footprint(shape, x, y, float(body.heading_theta), vx, vy)


def spawn_person(core: Any, footprint: Footprint) -> Any:
    kind = Cyclist if footprint.shape == CYCLIST else Pedestrian
    person = core.spawn_object(kind, position=(footprint.x, footprint.y), heading_theta=0.0, random_seed=0)
    # Placed by script: a simulated body does not repeat exactly. Contacts are reported, and push nothing.
    world = core.physics_world.dynamic_world
    world.remove(person.body)
    person.body.setMass(0)
    person.body.setKinematic(True)
    person.body.setCollisionResponse(False)
    place_person(person, footprint)
    world.attach(person.body)
    return person


def place_person(person: Any, footprint: Footprint) -> None:
    # A cyclist's box is built across its heading, so turn the body a quarter.
    turn = math.degrees(footprint.heading) - 90
    person.origin.setPosHpr(footprint.x, footprint.y, person.HEIGHT / 2, turn, 0, 0)
