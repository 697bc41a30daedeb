"""One world at a time, built from MetaDrive's parts and stepped in MetaDrive's order."""

import math
from collections import OrderedDict
from collections.abc import Mapping
from functools import cache
from typing import Any

from metadrive.obs.state_obs import StateObservation

from fleetgate.scenarios import observation
from fleetgate.scenarios.maps import MapId
from fleetgate.sim.driving.episode import DrivingEpisode
from fleetgate.sim.driving.road import Road
from fleetgate.sim.driving.scene import Scene
from fleetgate.sim.driving.vehicles import EGO
from fleetgate.sim.metadrive import maps
from fleetgate.sim.metadrive.actors import place_person, pose, set_down, spawn_person, spawn_vehicle
from fleetgate.sim.metadrive.host import renew_physics, start_host
from fleetgate.sim.metadrive.traffic import Driver, Traffic

# Enough for a client's two banks of maps. A dropped map leaks, so workers are recycled rather than the limit lowered.
MAX_CACHED_MAPS = 256
_POSE = ["x", "y", "cos", "sin", "vx", "vy"]


class _Sensors:
    """MetaDrive's standard observation, with people among the nearest actors."""

    def __init__(self, core: Any) -> None:
        self._core = core
        self._state = StateObservation(core.global_config)

    def observe(self, scene: Scene, bodies: Mapping[int, Any]) -> None:
        """`bodies` are those present, by their number in the scene, whose order breaks ties."""
        ego, values = bodies[0], scene.observation
        beams, in_range = self._core.get_sensor("lidar").perceive(
            ego, self._core.physics_world.dynamic_world, observation.LIDAR_BEAMS, observation.LIDAR_RANGE
        )
        values[: observation.NAVIGATION.stop] = self._state.observe(ego)
        values[observation.ACTORS], values[observation.LIDAR] = 0, beams

        x, y, vx, vy = (scene.actors[name].tolist() for name in ("x", "y", "vx", "vy"))
        offsets = {i: (x[i] - x[0], y[i] - y[0]) for i in bodies if bodies[i] in in_range}
        slots, top_speed = [], ego.max_speed_km_h
        for i in sorted(offsets, key=lambda i: math.hypot(*offsets[i]))[: observation.NEAREST_ACTORS]:
            motion = 3.6 * vx[i] - 3.6 * vx[0], 3.6 * vy[i] - 3.6 * vy[0]
            for vector, scale in ((offsets[i], observation.LIDAR_RANGE), (motion, top_speed)):
                right, ahead, _ = ego.origin.getRelativeVector(self._core.origin, (*vector, 0))
                slots += [min(max((value / scale + 1) / 2, 0), 1) for value in (ahead, -right)]
        values[observation.ACTORS][: len(slots)] = slots


class MetaDriveEngine:
    ego: Any
    traffic: Traffic
    _scene: Scene

    def __init__(self) -> None:
        self._stock_env = start_host()
        self.core = self._stock_env.engine
        self._sensors = _Sensors(self.core)
        self._maps: OrderedDict[MapId, maps.BuiltMap] = OrderedDict()
        self._roads: dict[MapId, Road] = {}
        self._people: dict[int, Any] = {}

    def road(self, map_id: MapId) -> Road:
        return self._roads.get(map_id) or self.built(map_id).road

    def start(self, map_id: MapId, scene: Scene) -> DrivingEpisode:
        return self.start_on(self.built(map_id), scene)

    def start_on(self, built: maps.BuiltMap, scene: Scene) -> DrivingEpisode:
        core, ego = self.core, scene.vehicles[0]
        self.clear()
        renew_physics(core)
        # All that MetaDrive still draws from its global seed is the destination, which belongs to the map.
        core.global_random_seed = built.recipe.seed
        core.map_manager.load_map(built.native)
        self.ego = spawn_vehicle(core, ego, built.lanes[ego["lane"]], float(scene.rules[0]["friction"]))
        if ego["kind"] != EGO:  # the method's car hardly drops, and must stay as it is
            set_down(self.ego)
        self.traffic = Traffic(core, scene, built.lanes, self.ego)
        people = range(len(scene.vehicles), len(scene.actors))
        self._people = {number: spawn_person(core, scene.actors[number]) for number in people}
        self._scene = scene
        self._report()
        autopilot = Driver(self.ego, scene, 0)
        autopilot.LANE_CHANGE_SPEED_INCREASE = math.inf
        return DrivingEpisode(scene, self._advance, lambda: autopilot.drive(list(self.traffic.bodies.values())))

    def _advance(self) -> None:
        actors = self._scene.actors
        self.ego.before_step(self._scene.state[0]["applied"].tolist())
        self.traffic.before_step()
        for number in list(self._people):
            if actors[number]["present"]:
                place_person(self._people[number], actors[number])
            else:
                self.core.clear_objects([self._people.pop(number).id])
        for _ in range(self.core.global_config["decision_repeat"]):
            self.core.step_physics_world()
        self.traffic.after_step()
        self._report()

    def _report(self) -> None:
        ego, scene, vehicles = self.ego, self._scene, self.traffic.bodies
        # What we read of MetaDrive's `after_step`.
        ego.navigation.update_localization(ego)
        ego._state_check()
        ego.update_dist_to_left_right()

        scene.actors[_POSE][list(vehicles)] = [pose(body) for body in vehicles.values()]
        state = scene.state[0]
        state["progress"] = ego.navigation.travelled_length
        state["collided"] = ego.crash_vehicle or ego.crash_human or ego.crash_object or ego.crash_building
        state["arrived"], state["offroad"] = (
            self._stock_env._is_arrive_destination(ego),
            self._stock_env._is_out_of_road(ego),
        )
        self._sensors.observe(scene, vehicles | self._people)

    def clear(self) -> None:
        """Empty the world, as it must be while a map is generated."""
        self.core.clear_objects(list(self.core.get_objects()))
        self.core.map_manager.before_reset()

    def built(self, map_id: MapId) -> maps.BuiltMap:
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
