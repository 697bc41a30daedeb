"""What an engine must do. Disturbances, people's scripts, events and reward are kept outside it."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from fleetgate.scenarios.maps import MapId
from fleetgate.sim.driving.footprints import Footprint
from fleetgate.sim.driving.road import Road
from fleetgate.sim.driving.vehicles import Vehicle
from fleetgate.sim.episode import Observation


class Cast(NamedTuple):
    """Everyone in an episode, as it starts."""

    ego: Vehicle
    traffic: list[list[Vehicle]]  # by block
    people: list[Footprint]
    friction: float  # of the ego's tyres, times nominal


class Frame(NamedTuple):
    """The world after a step."""

    observation: Observation
    ego: Footprint
    traffic: list[Footprint]
    progress: float  # metres along the route
    collided: bool
    arrived: bool
    offroad: bool


class Engine(Protocol):
    def road(self, map_id: MapId) -> Road: ...

    def reset(self, map_id: MapId, cast: Cast) -> Frame: ...

    def step(self, steering: float, throttle: float, people: Sequence[Footprint | None]) -> Frame:
        """Apply an action for 0.1 s. `people` follows the cast's order, with None for those who left."""
