"""A driving scenario: six knob levels, and what those levels mean in physical units."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from pydantic import model_validator

from fleetgate.core.settings import Settings, chosen
from fleetgate.scenarios.cars import Car


class Knobs(NamedTuple):
    """Levels, 0 to 1 in distribution. In order, they are the design's factors A to F."""

    bias: float
    ou: float
    shock: float
    traffic: float
    geometry: float
    vru: float


class KnobEnds(Settings):
    """What level 1 of each knob means. A level is linear between its ends."""

    bias_steer: float = chosen(0.06, "Constant steering bias at level 1", ge=0, le=1)
    bias_throttle: float = chosen(0.15, "Constant throttle bias at level 1", ge=0, le=1)
    ou_steer: float = chosen(0.06, "Stationary RMS of steering noise at level 1", ge=0, le=1)
    ou_throttle: float = chosen(0.30, "Stationary RMS of throttle noise at level 1", ge=0, le=1)
    ou_rho: float = chosen(0.9, "Step-to-step correlation of that noise", ge=0, lt=1)
    shock_steer: float = chosen(0.20, "Steering shock amplitude at level 1", ge=0, le=2)
    shock_throttle: float = chosen(0.60, "Throttle shock amplitude at level 1", ge=0, le=2)
    shock_steps: int = chosen(5, "Steps that a shock lasts", ge=1, le=1000)
    shock_chance: float = chosen(0.01, "Chance that a shock starts on a free step", gt=0, le=1)
    traffic_low: float = chosen(0.02, "MetaDrive's traffic density at level 0", ge=0, le=1)
    traffic_high: float = chosen(0.15, "MetaDrive's traffic density at level 1", gt=0, le=1)
    vru_per_100m: float = chosen(0.75, "Pedestrians and cyclists per 100 m of route at level 1", ge=0, le=10)

    @model_validator(mode="after")
    def _traffic_rises(self) -> Self:
        if self.traffic_high <= self.traffic_low:
            raise ValueError("traffic_high must be above traffic_low")
        return self

    def density(self, level: float) -> float:
        return self.traffic_low + level * (self.traffic_high - self.traffic_low)

    def traffic_level(self, density: float) -> float:
        return (density - self.traffic_low) / (self.traffic_high - self.traffic_low)


@dataclass(frozen=True)
class Shift:
    """What a scenario changes beside its knobs. The defaults change nothing."""

    bias_signs: tuple[int, int] = (1, 1)
    mixed_structure: bool = False  # bias signs and noise correlation vary with the episode seed
    car: Car = Car()
    bottleneck: bool = False
    roads: tuple[str, ...] = ()  # as MetaDrive's blocks, in place of those that `geometry` would draw
    cars: tuple[Car, ...] = ()  # each episode draws one, in place of `car`

    def values(self) -> dict[str, Any]:
        cars = definition_sha256({"cars": self.cars})[:12] if self.cars else None
        structure = {"bias_signs": self.bias_signs, "mixed_structure": self.mixed_structure}
        return structure | self.car._asdict() | {"bottleneck": self.bottleneck, "roads": self.roads, "cars": cars}


@dataclass(frozen=True)
class DrivingScenario:
    name: str
    knobs: Knobs
    shift: Shift = field(default_factory=Shift)

    def definition(self) -> dict[str, Any]:
        """The knobs, and the shifts that are in force. The name is no part of what a scenario is."""
        unshifted = Shift().values()
        shifts = {name: value for name, value in self.shift.values().items() if value != unshifted[name]}
        return {name: float(level) for name, level in self.knobs._asdict().items()} | shifts


def definition_sha256(definition: Mapping[str, Any]) -> str:
    """SHA-256 of canonical JSON: sorted keys, no spaces, floats rounded to 8 decimals, UTF-8."""
    rounded = {name: round(x, 8) if isinstance(x, float) else x for name, x in definition.items()}
    text = json.dumps(rounded, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return hashlib.sha256(text.encode()).hexdigest()
