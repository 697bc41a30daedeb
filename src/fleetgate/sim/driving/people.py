"""Pedestrians who cross the route and cyclists who ride along it, by seeded scripts.

Each stands in view from the start, sets off when the ego comes near, never moves towards a vehicle that
is in the way, and leaves at the end of the path. So a driver who slows down in time meets none of them.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleetgate.scenarios import draws
from fleetgate.scenarios.draws import Component
from fleetgate.sim.driving.footprints import CYCLIST, PEDESTRIAN, Footprint, Shape, within
from fleetgate.sim.driving.road import Points, Route
from fleetgate.sim.driving.settings import STEP_SECONDS
from fleetgate.sim.driving.vehicles import START_CLEARANCE

CYCLIST_SHARE = 0.5
WALKING_SPEED = (1.0, 1.6)  # m/s
RIDING_SPEED = (3.0, 5.0)
SET_OFF_DISTANCE = (25.0, 60.0)  # metres of route between the ego and the person
KERB_OFFSET = 1.0  # a pedestrian waits this far outside the road
CYCLIST_INSET = 0.5  # a cyclist rides this far inside it
RIDE_LENGTH = 60
FIRST_SITE, LAST_SITE_MARGIN = 40, 15
LOOK_AHEAD_SECONDS = 2.5  # above t_ttc, so that nobody causes a proximity event with a standing car
CLEARANCE = 0.6  # likewise above d_prox
PATIENCE_STEPS = 150  # whoever is held up this long leaves, which ends any stand-off
_SITE_TRIES = 8


class Script(NamedTuple):
    shape: Shape
    path: Points
    distances: NDArray[np.float64]  # along the path, at each of its points
    speed: float
    set_off_at: float  # the ego's progress along the route

    def footprint(self, travelled: float, speed: float = 0.0) -> Footprint:
        leg = min(int(np.searchsorted(self.distances, travelled, side="right")), len(self.path) - 1) - 1
        (x, y), (next_x, next_y) = self.path[leg : leg + 2].tolist()
        heading = math.atan2(next_y - y, next_x - x)
        cos, sin, along = math.cos(heading), math.sin(heading), travelled - float(self.distances[leg])
        return Footprint(self.shape, x + along * cos, y + along * sin, heading, speed * cos, speed * sin)


def _crossing(route: Route, site: int) -> Points:
    """From the right kerb, over both carriageways."""
    across = route.left_edge[site] - route.right_edge[site]
    outward = across / np.linalg.norm(across) * KERB_OFFSET
    return np.array([route.right_edge[site] - outward, route.left_edge[site] + across + outward])


def _ride(route: Route, site: int) -> Points:
    """Along the right edge, for as long as the road keeps its width."""
    edge = route.right_edge[site : site + RIDE_LENGTH + 1]
    across = route.left_edge[site : site + RIDE_LENGTH + 1] - edge
    width = np.linalg.norm(across, axis=1)
    path: Points = edge + across / width[:, None] * CYCLIST_INSET
    return path[np.logical_and.accumulate(np.isclose(width, width[0]))]


def plan_people(route: Route, per_100m: float, seed: int, vehicles: Sequence[Footprint]) -> list[Script]:
    sites = np.flatnonzero(route.has_kerb[FIRST_SITE:-LAST_SITE_MARGIN]) + FIRST_SITE
    # Rounding at random keeps the mean rate exact.
    count = math.floor(per_100m * route.length / 100 + draws.uniform(seed, Component.PEOPLE_COUNT, 1)[0])
    scripts: list[Script] = []
    placed = list(vehicles)
    for person in range(count):
        kind, pace, lead, *tries = draws.uniform(seed, Component.PEOPLE, 3 + _SITE_TRIES, person).tolist()
        shape, trace, speeds = (
            (CYCLIST, _ride, RIDING_SPEED) if kind < CYCLIST_SHARE else (PEDESTRIAN, _crossing, WALKING_SPEED)
        )
        for site in (int(sites[int(draw * len(sites))]) for draw in tries):
            path = trace(route, site)
            if len(path) < 2:
                continue
            distances = np.append(0.0, np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum())
            script = Script(shape, path, distances, _between(speeds, pace), site - _between(SET_OFF_DISTANCE, lead))
            start = script.footprint(0.0)
            if not any(within(start, other, START_CLEARANCE) for other in placed):
                scripts.append(script)
                placed.append(start)
                break
    return scripts


def _between(ends: tuple[float, float], share: float) -> float:
    return ends[0] + share * (ends[1] - ends[0])


class Person:
    """One script, being played."""

    def __init__(self, script: Script) -> None:
        self.script = script
        self.footprint = script.footprint(0.0)
        self._travelled = 0.0
        self._waited = 0
        self._under_way = False

    @property
    def present(self) -> bool:
        return self._travelled < float(self.script.distances[-1]) and self._waited < PATIENCE_STEPS

    def advance(self, ego_progress: float, vehicles: Sequence[Footprint]) -> None:
        self._under_way |= ego_progress >= self.script.set_off_at
        if not self._under_way:
            return
        way = self._way_ahead()
        blocked = any(within(way, vehicle, CLEARANCE) for vehicle in vehicles)
        speed = 0.0 if blocked else self.script.speed
        self._waited += blocked
        self._travelled += speed * STEP_SECONDS
        self.footprint = self.script.footprint(self._travelled, speed)

    def _way_ahead(self) -> Footprint:
        """The ground that the person would cover next."""
        shape, x, y, heading = self.footprint[:4]
        half_length = self.script.speed * LOOK_AHEAD_SECONDS / 2
        middle = shape.half_length + shape.radius + half_length
        way = Shape(half_length, shape.half_width + shape.radius)
        return Footprint(way, x + middle * math.cos(heading), y + middle * math.sin(heading), heading)


def person_ahead(vehicle: Footprint, people: Sequence[Footprint], reach: float) -> tuple[float, Footprint] | None:
    """The nearest person in a vehicle's path, for whom it should brake, and how far ahead that is."""
    in_path = []
    for person in people:
        ahead, left = vehicle.to_local(person.x - vehicle.x, person.y - vehicle.y)
        side = person.shape.half_width + person.shape.radius
        # Someone nearer than the clearance is waiting for this vehicle, and must not hold it up in turn.
        nose = vehicle.shape.half_length + CLEARANCE + person.shape.radius
        if nose < ahead < reach and abs(left) < vehicle.shape.half_width + side + CLEARANCE:
            in_path.append((ahead, person))
    return min(in_path, default=None)
