"""Parts of a MetaDrive step without the work whose result nobody reads. Each gives the same bits as the original."""

from functools import lru_cache
from typing import Any

from metadrive.component.lane.circular_lane import CircularLane
from metadrive.component.road_network import Road

_IDLE_BRAKE = 2.0
_WHEELS = range(4)


def remember_coordinates(lane: Any) -> None:
    """A step asks a bend for the same vehicle's coordinates several times."""
    if isinstance(lane, CircularLane):
        compute = lru_cache(8)(lane.local_coordinates)
        lane.local_coordinates = lambda position: compute((position[0], position[1]))


def set_action(body: Any, steering: float, throttle: float) -> None:
    """For traffic, whose earlier actions and states go unobserved."""
    system, throttle = body.system, min(max(throttle, -1), 1)
    for wheel in _WHEELS[:2]:
        system.setSteeringValue(min(max(steering, -1), 1) * body.max_steering, wheel)
    drives = throttle >= 0 and body.speed_km_h <= body.max_speed_km_h
    engine = body.config["max_engine_force"] * throttle if drives else 0.0
    brake = _IDLE_BRAKE if throttle >= 0 else -throttle * body.config["max_brake_force"]
    for wheel in _WHEELS:
        system.applyEngineForce(engine, wheel)
        system.setBrake(brake, wheel)


def localise(body: Any) -> None:
    """For traffic, which needs its lanes, but neither its progress nor its checkpoints as observations."""
    navigation = body.navigation
    lane, index = navigation._update_current_lane(body)
    if navigation._update_target_checkpoints(index, lane.local_coordinates(body.position)[0]):
        now, then = (Road(*navigation.checkpoints[i : i + 2]) for i in navigation._target_checkpoints_index)
        navigation.current_ref_lanes = now.get_lanes(navigation.map.road_network)
        navigation.next_ref_lanes = None if then == now else then.get_lanes(navigation.map.road_network)


def adjoins(lane: Any, other: Any) -> bool:
    """Whether a driver on one lane heeds a vehicle on the other."""
    known: dict[int, bool] = vars(lane).setdefault("_adjoins", {})
    if id(other) not in known:
        known[id(other)] = lane is other or lane.is_previous_lane_of(other) or other.is_previous_lane_of(lane)
    return known[id(other)]
