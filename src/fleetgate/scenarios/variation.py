"""What varies between a scenario's episodes beside its map: whose car is driven, and dynamics that training draws."""

from collections.abc import Iterable
from dataclasses import replace

from fleetgate.core.settings import Settings, key
from fleetgate.scenarios import draws
from fleetgate.scenarios.cars import MAX_DELAY
from fleetgate.scenarios.draws import Component
from fleetgate.scenarios.knobs import DrivingScenario

_ACTUATOR = ("bias", "ou", "shock")


class Randomisation(Settings):
    """Dynamics that training draws anew for an episode. Scoring and tests never do."""

    share: float = key(0.0, "Share of training episodes that draw the signs of their bias, and the rest", ge=0, le=1)
    after: float = key(0.2, "Share of the run that comes first, or a new driver would learn to stand still", ge=0, lt=1)
    actuator: float = key(1.5, "Highest level of bias, ou and shock, unless the client has more", ge=0, le=10)
    friction: float = key(0.7, "Least tyre friction, times the client's own", ge=0.1, le=1)
    noise: float = key(0.02, "Most noise on lidar and speed, unless the client has more", ge=0, le=1)
    delay: int = key(0, "Most steps of delay, unless the client has more", ge=0, le=MAX_DELAY)

    def drawn(self, scenario: DrivingScenario, seed: int) -> DrivingScenario:
        """Each size is uniform between the scenario's own and its limit."""
        chance, steer, throttle, size, grip, noise, delay = draws.uniform(seed, Component.DYNAMICS, 7).tolist()
        if chance >= self.share:
            return scenario
        own, levels = scenario.shift.car, {name: getattr(scenario.knobs, name) for name in _ACTUATOR}
        knobs = scenario.knobs._replace(**{name: x + size * max(self.actuator - x, 0) for name, x in levels.items()})
        car = own._replace(
            friction=own.friction * (1 - grip * (1 - self.friction)),
            observation_noise=own.observation_noise + noise * max(self.noise - own.observation_noise, 0),
            delay=own.delay + int(delay * (max(self.delay - own.delay, 0) + 1)),
        )
        signs = (-1 if steer < 0.5 else 1, -1 if throttle < 0.5 else 1)
        return replace(scenario, knobs=knobs, shift=replace(scenario.shift, bias_signs=signs, car=car))

    def covers(self, scenario: DrivingScenario, clients: Iterable[DrivingScenario]) -> bool:
        """Whether one of the clients can draw its dynamics, or harsher ones, with no less traffic."""
        knobs, shift, car = scenario.knobs, scenario.shift, scenario.shift.car

        def can_draw(client: DrivingScenario) -> bool:
            own = client.shift.car
            return (
                all(getattr(knobs, name) <= max(self.actuator, getattr(client.knobs, name)) for name in _ACTUATOR)
                and knobs.traffic <= client.knobs.traffic
                and car.platform == own.platform
                and car.friction >= self.friction * own.friction
                and car.observation_noise <= max(self.noise, own.observation_noise)
                and car.delay <= max(self.delay, own.delay)
            )

        return self.share > 0 and not (shift.mixed_structure or shift.bottleneck) and any(map(can_draw, clients))


def of_episode(scenario: DrivingScenario, seed: int, drawing: Randomisation | None = None) -> DrivingScenario:
    if cars := scenario.shift.cars:
        (draw,) = draws.uniform(seed, Component.DYNAMICS, 1, entity=1).tolist()
        scenario = replace(scenario, shift=replace(scenario.shift, car=cars[int(draw * len(cars))]))
    return drawing.drawn(scenario, seed) if drawing else scenario
