"""Config keys of secure aggregation and differential privacy."""

from typing import Annotated, Literal

from pydantic import Field

from fleetgate.core.settings import Settings, key


class PrivacySettings(Settings):
    """What the server, and those who get the model, can learn of a client."""

    secure_aggregation: bool = key(False, "Whether clients mask their updates, so that the server sees only the sum")
    epsilon: Annotated[float, Field(ge=1e-3, le=1e6)] | Literal["off"] = key(
        "off", 'The budget of differential privacy for the whole run, or "off"'
    )
    delta: float = key(1e-5, "The chance that this budget does not hold", ge=1e-30, le=0.1)
    clip: float = key(0.5, "Under a budget, the greatest norm of a client's update", ge=1e-6, le=1e6)

    @property
    def noisy(self) -> bool:
        return self.epsilon != "off"

    @property
    def on(self) -> bool:
        return self.secure_aggregation or self.noisy
