"""Config keys of the driving task."""

from typing import Literal

from fleetgate.core.settings import Settings, chosen, key
from fleetgate.scenarios.cars import VehicleClass
from fleetgate.scenarios.knobs import KnobEnds
from fleetgate.scenarios.levels import SuiteLevels
from fleetgate.scenarios.maps import MAX_MAPS_PER_STRATUM
from fleetgate.scenarios.variation import Randomisation

STEP_SECONDS = 0.1
EngineName = Literal["metadrive", "twin"]


class DrivingSettings(Settings):
    """Episodes, events and reward of the driving task."""

    horizon: int = key(1000, "Steps of 0.1 s before an episode times out", ge=1, le=100_000)
    d_prox: float = chosen(0.5, "A gap below this many metres is a proximity event", gt=0, le=50)
    t_ttc: float = key(2.0, "A time to collision below this many seconds is a proximity event", gt=0, le=60)
    progress_reward: float = chosen(0.1, "Reward per metre along the route", ge=0, le=1e6)
    arrival_reward: float = chosen(5.0, "Reward on arrival", ge=0, le=1e6)
    comfort_penalty: float = chosen(0.05, "Weight of the squared change in commanded action", ge=0, le=1e6)
    maps_per_stratum: int = chosen(
        32, "Maps in a role's bank for each number of complex blocks", ge=1, le=MAX_MAPS_PER_STRATUM
    )
    vehicle: VehicleClass = key("medium", 'Of every scenario that names none: "light", "medium" or "heavy"')
    randomise: Randomisation = Randomisation()
    knobs: KnobEnds = KnobEnds()
    levels: SuiteLevels = SuiteLevels()
