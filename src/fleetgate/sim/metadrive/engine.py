"""One world at a time, built from MetaDrive's parts and stepped in MetaDrive's order."""

import math
from collections import OrderedDict
from collections.abc import Sequence
from functools import cache
from typing import Any

from fleetgate.scenarios.maps import MapId
from fleetgate.sim.driving.engine import Cast, Frame
from fleetgate.sim.driving.footprints import Footprint
from fleetgate.sim.driving.road import Road
from fleetgate.sim.metadrive import maps
from fleetgate.sim.metadrive.actors import place_person, spawn_person, spawn_vehicle
from fleetgate.sim.metadrive.host import renew_physics, start_host
from fleetgate.sim.metadrive.sensors import Sensors
from fleetgate.sim.metadrive.traffic import Actor, Driver, Traffic

# A client's two banks fit. A dropped map leaks, so workers are recycled rather than the limit lowered.
MAX_CACHED_MAPS = 256
_CREEP_SPEED = 0.5  # m/s


class MetaDriveEngine:
    ego: Actor
    traffic: Traffic

    def __init__(self) -> None:
        self._rules = start_host()
        self.core = self._rules.engine
        self._sensors = Sensors(self.core)
        self._maps: OrderedDict[MapId, maps.BuiltMap] = OrderedDict()
        self._roads: dict[MapId, Road] = {}
        self._bodies: list[Any] = []
        self._people: dict[Any, Footprint] = {}
        self._autopilot: Driver | None = None

    def road(self, map_id: MapId) -> Road:
        return self._roads.get(map_id) or self._map(map_id).road

    def reset(self, map_id: MapId, cast: Cast) -> Frame:
        return self.reset_on(self._map(map_id), cast)

    def reset_on(self, built: maps.BuiltMap, cast: Cast) -> Frame:
        core = self.core
        self.clear()
        renew_physics(core)
        # All that MetaDrive still draws from its global seed is the destination, which belongs to the map.
        core.global_random_seed = built.recipe.seed
        core.map_manager.load_map(built.native)
        self.ego = Actor(spawn_vehicle(core, cast.ego, cast.friction), cast.ego.kind.shape)
        self.traffic = Traffic(core, cast.traffic)
        self._bodies = [spawn_person(core, footprint) for footprint in cast.people]
        self._people = dict(zip(self._bodies, cast.people, strict=True))
        self._autopilot = None
        return self._frame()

    def step(self, steering: float, throttle: float, people: Sequence[Footprint | None]) -> Frame:
        self.ego.body.before_step((steering, throttle))
        self.traffic.before_step(self.ego, list(self._people.values()))
        for body, footprint in zip(self._bodies, people, strict=True):
            if footprint is not None:
                self._people[body] = footprint
                place_person(body, footprint)
            elif self._people.pop(body, None):
                self.core.clear_objects([body.id])
        for _ in range(self.core.global_config["decision_repeat"]):
            self.core.step_physics_world()
        self.traffic.after_step()
        return self._frame()

    def autopilot(self) -> tuple[float, float]:
        """What MetaDrive's IDM driver would do in the ego's seat, if it never overtook. Call once a step."""
        if self._autopilot is None:
            self._autopilot = Driver(self.ego.body, 0)
            self._autopilot.LANE_CHANGE_SPEED_INCREASE = math.inf
        return self._autopilot.drive(self.ego, self.traffic.actors, list(self._people.values()))

    def _frame(self) -> Frame:
        body = self.ego.body
        body.after_step()
        self.ego.refresh()
        traffic = {actor.body: actor.footprint for actor in self.traffic.actors}
        progress = float(body.navigation.travelled_length)
        # A braked car creeps backwards, in time off the start of the road. That is no driver's fault.
        crept_off = progress < 0 and body.speed < _CREEP_SPEED
        return Frame(
            observation=self._sensors.observe(body, traffic | self._people),
            ego=self.ego.footprint,
            traffic=list(traffic.values()),
            progress=progress,
            collided=body.crash_vehicle or body.crash_human or body.crash_object or body.crash_building,
            arrived=bool(self._rules._is_arrive_destination(body)),
            offroad=bool(self._rules._is_out_of_road(body)) and not crept_off,
        )

    def clear(self) -> None:
        """Empty the world, as it must be while a map is generated."""
        self.core.clear_objects(list(self.core.get_objects()))
        self.core.map_manager.before_reset()

    def _map(self, map_id: MapId) -> maps.BuiltMap:
        if map_id not in self._maps:
            self.clear()
            while len(self._maps) >= MAX_CACHED_MAPS:
                self._maps.popitem(last=False)[1].native.destroy()
            self._maps[map_id] = maps.build(self.core, map_id)
            self._roads[map_id] = self._maps[map_id].road
        self._maps.move_to_end(map_id)
        return self._maps[map_id]


@cache
def shared_engine() -> MetaDriveEngine:
    """MetaDrive allows one engine per process."""
    return MetaDriveEngine()
