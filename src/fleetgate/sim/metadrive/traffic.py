"""MetaDrive's triggered IDM traffic, which here also copes with people."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from metadrive.policy.idm_policy import FrontBackObjects, IDMPolicy
from numpy.typing import NDArray

from fleetgate.sim.driving.footprints import Footprint, Shape
from fleetgate.sim.driving.people import person_ahead
from fleetgate.sim.driving.vehicles import Vehicle
from fleetgate.sim.metadrive.actors import spawn_vehicle, vehicle_footprint

_NEIGHBOUR_RANGE = 50.0
_PERSON_RANGE = 20.0


class Actor:
    """A vehicle's body, with its footprint as of the last step."""

    def __init__(self, body: Any, shape: Shape) -> None:
        self.body = body
        self.footprint = vehicle_footprint(body, shape)

    def refresh(self) -> None:
        self.footprint = vehicle_footprint(self.body, self.footprint.shape)


class _Obstacle(NamedTuple):
    velocity_km_h: NDArray[np.float64]


class Driver(IDMPolicy):
    """MetaDrive's IDM driver, given its neighbours.

    Left to find them itself it meets people, who have no lane, and then sees no leader at all. It also
    visits them in an order that depends on memory addresses.
    """

    def drive(self, me: Actor, vehicles: Sequence[Actor], people: Sequence[Footprint]) -> tuple[float, float]:
        x, y = me.footprint.x, me.footprint.y
        neighbours = [
            other.body
            for other in vehicles
            if other is not me and math.hypot(other.footprint.x - x, other.footprint.y - y) < _NEIGHBOUR_RANGE
        ]
        leader, distance, lane = self._plan(neighbours)
        steering, throttle = self.steering_control(lane), self.acceleration(leader, distance)
        if found := person_ahead(me.footprint, people, _PERSON_RANGE):
            distance, person = found
            obstacle = _Obstacle(3.6 * np.array([person.vx, person.vy]))
            throttle = min(throttle, self.acceleration(obstacle, distance))
        return steering, float(throttle)

    def _plan(self, neighbours: list[Any]) -> tuple[Any, float, Any]:
        """The leader, its distance, and the lane to steer for."""
        if self.move_to_next_road():
            plan: tuple[Any, float, Any] = self.lane_change_policy(neighbours)
            return plan
        lane, position = self.routing_target_lane, self.control_object.position
        around = FrontBackObjects.get_find_front_back_objs(neighbours, lane, position, self.MAX_LONG_DIST)
        return around.front_object(), around.front_min_distance(), lane


class Traffic:
    """A block's vehicles stand still until the ego enters the road before that block."""

    def __init__(self, core: Any, blocks: Sequence[Sequence[Vehicle]]) -> None:
        self._core = core
        self.actors: list[Actor] = []
        self._waiting: deque[tuple[tuple[str, str], dict[Actor, Driver]]] = deque()
        self._moving: dict[Actor, Driver] = {}
        for block, vehicles in zip(core.current_map.blocks[1:], blocks, strict=True):
            drivers = {}
            for vehicle in vehicles:
                actor = Actor(spawn_vehicle(core, vehicle), vehicle.kind.shape)
                drivers[actor] = Driver(actor.body, vehicle.driver_seed)
            trigger = block.pre_block_socket.positive_road
            self._waiting.append(((trigger.start_node, trigger.end_node), drivers))
            self.actors += drivers

    def before_step(self, ego: Actor, people: Sequence[Footprint]) -> None:
        if self._waiting and ego.body.lane_index[:2] == self._waiting[0][0]:
            self._moving |= self._waiting.popleft()[1]
        vehicles = [ego, *self.actors]
        for actor, driver in self._moving.items():
            actor.body.before_step(driver.drive(actor, vehicles, people))

    def after_step(self) -> None:
        for actor in list(self._moving):
            actor.body.navigation.update_localization(actor.body)
            if not actor.body.on_lane:
                del self._moving[actor]
                self.actors.remove(actor)
                self._core.clear_objects([actor.body.id])
        for actor in self.actors:
            actor.refresh()
