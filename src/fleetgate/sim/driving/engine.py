"""What an engine must do. Disturbances, people's scripts, events and reward are kept outside it."""

from typing import Protocol

from fleetgate.scenarios.maps import MapId
from fleetgate.sim.driving.episode import DrivingEpisode
from fleetgate.sim.driving.road import Road
from fleetgate.sim.driving.scene import Scene


class Engine(Protocol):
    def road(self, map_id: MapId) -> Road: ...

    def start(self, map_id: MapId, scene: Scene) -> DrivingEpisode:
        """Put the scene's actors on the map, and write what the ego sees into it."""
