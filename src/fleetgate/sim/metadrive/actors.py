"""MetaDrive bodies for a scene's vehicles and people."""

import math
from typing import Any

from metadrive.component.traffic_participants.cyclist import Cyclist
from metadrive.component.traffic_participants.pedestrian import Pedestrian
from metadrive.component.vehicle.vehicle_type import vehicle_type

from fleetgate.core.arrays import Record
from fleetgate.sim.driving.vehicles import KIND_NAMES

_GRAVITY = 9.81


def spawn_vehicle(core: Any, vehicle: Record, lane: Any, friction: float = 1.0) -> Any:
    config = {"spawn_lane_index": lane.index, "spawn_longitude": float(vehicle["longitude"])}
    body = core.spawn_object(vehicle_type[KIND_NAMES[vehicle["kind"]]], vehicle_config=config, random_seed=0)
    body.config["max_engine_force"] = float(vehicle["engine_force"])
    body.config["max_brake_force"] = float(vehicle["brake_force"])
    # MetaDrive refuses wheel_friction in a config, and the front two of its own `wheels` point to freed memory.
    for wheel in body.system.getWheels():
        wheel.setFrictionSlip(body.config["wheel_friction"] * friction)
    return body


def set_down(body: Any) -> None:
    """Onto its springs. MetaDrive drops a vehicle from half its height, and a tall one then bounces for a second."""
    wheel = body.system.getWheel(0)
    sag = _GRAVITY / (4 * wheel.getSuspensionStiffness())
    body.origin.setZ(wheel.getSuspensionRestLength() + body.CHASSIS_TO_WHEEL_AXIS - sag)


def pose(body: Any) -> tuple[float, ...]:
    """x, y, the heading's cosine and sine, vx and vy."""
    x, y, _ = body.origin.getPos()
    vx, vy, _ = body.body.getLinearVelocity()
    heading = body.heading_theta
    return x, y, math.cos(heading), math.sin(heading), vx, vy


def spawn_person(core: Any, actor: Record) -> Any:
    kind = Pedestrian if actor["radius"] else Cyclist
    person = core.spawn_object(kind, position=(actor["x"], actor["y"]), heading_theta=0.0, random_seed=0)
    # Placed by script: a simulated body does not repeat exactly. Contacts are reported, and push nothing.
    world = core.physics_world.dynamic_world
    world.remove(person.body)
    person.body.setMass(0)
    person.body.setKinematic(True)
    person.body.setCollisionResponse(False)
    place_person(person, actor)
    world.attach(person.body)
    return person


def place_person(person: Any, actor: Record) -> None:
    # A cyclist's box is built across its heading, so turn the body a quarter.
    turn = math.degrees(math.atan2(actor["sin"], actor["cos"])) - 90
    person.origin.setPosHpr(actor["x"], actor["y"], person.HEIGHT / 2, turn, 0, 0)
