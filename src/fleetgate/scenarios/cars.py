"""The car that a scenario is driven in: its vehicle, tyres, sensors and delay."""

from typing import Literal, NamedTuple

VehicleClass = Literal["light", "medium", "heavy"]
MAX_DELAY = 10
# Four wheels push with a constant force, so the power at the top speed of 80 km/h is this many kW for each newton.
KW_PER_NEWTON = 4 * 80 / 3.6 / 1000


class Platform(NamedTuple):
    mass: float  # kg
    power: float  # kW, in the middle of the range from which each episode draws
    wheelbase: float  # m


# MetaDrive's vehicles "s", "default" and "xl".
PLATFORMS: dict[VehicleClass, Platform] = {
    "light": Platform(800.0, 450 * KW_PER_NEWTON, 2.495),
    "medium": Platform(1100.0, 800 * KW_PER_NEWTON, 2.469),
    "heavy": Platform(1600.0, 600 * KW_PER_NEWTON, 2.801),
}


class Car(NamedTuple):
    """The defaults are the method's."""

    vehicle: VehicleClass = "medium"
    mass: float | None = None  # this and the next, where they are not the class's
    power: float | None = None
    friction: float = 1.0
    observation_noise: float = 0.0
    delay: int = 0  # steps

    @property
    def platform(self) -> Platform:
        usual = PLATFORMS[self.vehicle]
        return usual._replace(mass=self.mass or usual.mass, power=self.power or usual.power)

    @property
    def vehicle_class(self) -> str:
        """A vehicle with a mass or power of its own is a class of its own."""
        own = [f"{value:g} {unit}" for value, unit in ((self.mass, "kg"), (self.power, "kW")) if value]
        return ", ".join([self.vehicle, *own])
