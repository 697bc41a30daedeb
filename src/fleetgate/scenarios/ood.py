"""The out-of-distribution test: four levels of three scenarios, and five single-axis probes."""

from dataclasses import replace

from fleetgate.scenarios.cars import Car
from fleetgate.scenarios.knobs import DrivingScenario, KnobEnds, Knobs, Shift
from fleetgate.scenarios.levels import SuiteLevels

# Each level's bias signs and noise structure, which are the method's.
STRUCTURES = {
    "mild": Shift(),
    "moderate": Shift(bias_signs=(-1, 1)),
    "severe": Shift(bias_signs=(-1, -1)),
    "extreme": Shift(mixed_structure=True),
}


def _base(levels: SuiteLevels, times: float = 1.0) -> Knobs:
    actuator = levels.train_high * times
    return Knobs(bias=actuator, ou=actuator, shock=actuator, traffic=0.5, geometry=0.5, vru=0.5)


def level_scenarios(name: str, ends: KnobEnds, levels: SuiteLevels) -> list[DrivingScenario]:
    """A changes the actuator only, B friction and observation noise only, and C all of them."""
    times, friction, noise = (getattr(levels, f"{name}_{size}") for size in ("actuator", "friction", "noise"))
    actuator, car = _base(levels, times), Car(friction=friction, observation_noise=noise)
    combined = DrivingScenario(f"{name}/C", actuator, replace(STRUCTURES[name], car=car))
    # From Severe on, C also has new traffic and geometry.
    if (density := getattr(levels, f"{name}_density", None)) is not None:
        busy = actuator._replace(traffic=ends.traffic_level(density))
        combined = DrivingScenario(combined.name, busy, replace(combined.shift, bottleneck=True))
    return [
        DrivingScenario(f"{name}/A", actuator, STRUCTURES[name]),
        DrivingScenario(f"{name}/B", _base(levels), Shift(car=car)),
        combined,
    ]


def probes(levels: SuiteLevels) -> list[DrivingScenario]:
    """The base scenario with one thing changed, to its Severe value."""
    base, stronger = _base(levels), _base(levels, levels.severe_actuator)
    return [
        DrivingScenario("probes/actuator", stronger),
        DrivingScenario("probes/bias", base, STRUCTURES["severe"]),
        DrivingScenario("probes/shock", base._replace(shock=stronger.shock)),
        DrivingScenario("probes/friction", base, Shift(car=Car(friction=levels.severe_friction))),
        DrivingScenario("probes/noise", base, Shift(car=Car(observation_noise=levels.severe_noise))),
    ]
