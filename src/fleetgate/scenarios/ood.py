"""The out-of-distribution test: four levels of three scenarios, and five single-axis probes."""

from dataclasses import replace
from typing import NamedTuple

from fleetgate.scenarios.design import HIGH
from fleetgate.scenarios.knobs import DrivingScenario, KnobEnds, Knobs, Shift

BASE = Knobs(bias=HIGH, ou=HIGH, shock=HIGH, traffic=0.5, geometry=0.5, vru=0.5)


class Level(NamedTuple):
    actuator: float  # times Train high
    structure: Shift
    friction: float
    observation_noise: float
    density: float | None  # where given, scenario C also has this traffic and a bottleneck


LEVELS = {
    "mild": Level(1.25, Shift(), 0.9, 0.01, None),
    "moderate": Level(1.5, Shift(bias_signs=(-1, 1)), 0.75, 0.02, None),
    "severe": Level(2.0, Shift(bias_signs=(-1, -1)), 0.6, 0.05, 0.2),
    "extreme": Level(2.5, Shift(mixed_structure=True), 0.45, 0.1, 0.25),
}


def _stronger(times: float) -> Knobs:
    return BASE._replace(bias=HIGH * times, ou=HIGH * times, shock=HIGH * times)


def level_scenarios(name: str, ends: KnobEnds) -> list[DrivingScenario]:
    """A changes the actuator only, B friction and observation noise only, and C all of them."""
    level = LEVELS[name]
    actuator = _stronger(level.actuator)
    surroundings = Shift(friction=level.friction, observation_noise=level.observation_noise)
    both = replace(level.structure, friction=level.friction, observation_noise=level.observation_noise)
    combined = DrivingScenario(f"{name}/C", actuator, both)
    if level.density is not None:
        busy = actuator._replace(traffic=ends.traffic_level(level.density))
        combined = DrivingScenario(combined.name, busy, replace(both, bottleneck=True))
    return [
        DrivingScenario(f"{name}/A", actuator, level.structure),
        DrivingScenario(f"{name}/B", BASE, surroundings),
        combined,
    ]


def probes() -> list[DrivingScenario]:
    """The base scenario with one thing changed, to its Severe value."""
    severe = LEVELS["severe"]
    return [
        DrivingScenario("probes/actuator", _stronger(severe.actuator)),
        DrivingScenario("probes/bias", BASE, severe.structure),
        DrivingScenario("probes/shock", BASE._replace(shock=HIGH * severe.actuator)),
        DrivingScenario("probes/friction", BASE, Shift(friction=severe.friction)),
        DrivingScenario("probes/noise", BASE, Shift(observation_noise=severe.observation_noise)),
    ]
