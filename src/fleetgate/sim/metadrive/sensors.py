"""MetaDrive's standard observation, with people among the nearest actors."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from metadrive.obs.state_obs import StateObservation

from fleetgate.sim.driving import observation
from fleetgate.sim.driving.footprints import Footprint
from fleetgate.sim.episode import Observation


class Sensors:
    def __init__(self, core: Any) -> None:
        self._core = core
        self._state = StateObservation(core.global_config)

    def observe(self, ego: Any, others: Mapping[Any, Footprint]) -> Observation:
        """`others` maps each body to its footprint, in a fixed order that breaks ties."""
        beams, in_range = self._core.get_sensor("lidar").perceive(
            ego, self._core.physics_world.dynamic_world, observation.LIDAR_BEAMS, observation.LIDAR_RANGE
        )
        values = np.zeros(observation.SIZE, dtype=np.float32)
        values[: observation.NAVIGATION.stop] = self._state.observe(ego)
        values[observation.LIDAR] = beams

        position, velocity = ego.position, ego.velocity_km_h
        nearest = sorted(
            (footprint for body, footprint in others.items() if body in in_range),
            key=lambda other: math.hypot(other.x - position[0], other.y - position[1]),
        )
        slots = values[observation.ACTORS].reshape(observation.NEAREST_ACTORS, 4)
        for slot, other in zip(slots, nearest, strict=False):
            place = ego.convert_to_local_coordinates((other.x, other.y), position) / observation.LIDAR_RANGE
            motion = ego.convert_to_local_coordinates((3.6 * other.vx, 3.6 * other.vy), velocity)
            slot[:] = np.clip((np.append(place, motion / ego.max_speed_km_h) + 1) / 2, 0, 1)
        return values
