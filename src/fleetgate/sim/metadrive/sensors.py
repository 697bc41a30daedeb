"""MetaDrive's standard observation, with people among the nearest actors."""

import math
from collections.abc import Mapping
from typing import Any

from metadrive.obs.state_obs import StateObservation

from fleetgate.sim.driving import observation
from fleetgate.sim.driving.scene import Scene


class Sensors:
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
