"""A scenario of the user's own: six knobs, and a world of its own if it has one."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Discriminator, Field, Tag, model_validator

from fleetgate.core.settings import Settings
from fleetgate.scenarios.cars import MAX_DELAY, Car, VehicleClass
from fleetgate.scenarios.knobs import DrivingScenario, Knobs, Shift
from fleetgate.scenarios.maps import MAX_ROADS, checked_road, geometry_of

_LEAST_KW_A_TONNE, _MOST_KW_A_TONNE = 15, 130


class OwnVehicle(Settings):
    """The size, steering and brakes are those of the class `body`."""

    body: VehicleClass = "medium"
    mass: float | None = Field(default=None, ge=500, le=5000)  # kg
    power: float | None = Field(default=None, gt=0)  # kW

    @model_validator(mode="after")
    def _can_be_driven(self) -> Self:
        mass, power, _ = Car(self.body, self.mass, self.power).platform
        if not _LEAST_KW_A_TONNE <= 1000 * power / mass <= _MOST_KW_A_TONNE:
            raise ValueError(
                f"a power of {power:.4g} kW cannot drive {mass:g} kg, which needs "
                f"{_LEAST_KW_A_TONNE * mass / 1000:g} to {_MOST_KW_A_TONNE * mass / 1000:g} kW"
            )
        return self


Vehicle = Annotated[
    Annotated[VehicleClass, Tag("class")] | Annotated[OwnVehicle, Tag("table")],
    Discriminator(lambda value: "table" if isinstance(value, Mapping | OwnVehicle) else "class"),
]


class OwnClient(Settings):
    bias: float = Field(ge=0, le=1)
    ou: float = Field(ge=0, le=1)
    shock: float = Field(ge=0, le=1)
    traffic: float = Field(ge=0, le=1)
    geometry: float = Field(ge=0, le=1)
    vru: float = Field(ge=0, le=1)
    name: str | None = Field(default=None, min_length=1, max_length=80, pattern=r"^[^\x00-\x1f\x7f]*$")
    friction: float | None = Field(default=None, ge=0.2, le=1.5)
    noise: float | None = Field(default=None, ge=0, le=1)
    delay: int | None = Field(default=None, ge=0, le=MAX_DELAY)
    roads: list[Annotated[str, AfterValidator(checked_road)]] | None = Field(
        default=None, min_length=1, max_length=MAX_ROADS
    )
    vehicle: Vehicle | None = None

    @model_validator(mode="before")
    @classmethod
    def _roads_stand_for_geometry(cls, data: Any) -> Any:
        if isinstance(data, Mapping) and "map" in data:  # MetaDrive's word
            raise ValueError("unknown key 'map'; give its blocks as a list, such as roads = [\"SXC\"]")
        return {"geometry": 0.0, **data} if isinstance(data, Mapping) and "roads" in data else data

    def scenario(self, name: str, usual: VehicleClass) -> DrivingScenario:
        """`name` and the `usual` vehicle serve where it has none."""
        knobs = Knobs(*(getattr(self, knob) for knob in Knobs._fields))
        if self.roads:  # or its difficulty would count junctions that it never meets
            knobs = knobs._replace(geometry=geometry_of(self.roads))
        own = self.vehicle or usual
        vehicle = (own.body, own.mass, own.power) if isinstance(own, OwnVehicle) else (own, None, None)
        car = Car(*vehicle, self.friction or 1.0, self.noise or 0.0, self.delay or 0)
        return DrivingScenario(self.name or name, knobs, Shift(car=car, roads=tuple(self.roads or ())))
