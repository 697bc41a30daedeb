"""The PPO update of all three networks, on either backend."""

from collections.abc import Iterable
from typing import Protocol

from fleetgate.core.arrays import Vector
from fleetgate.core.tensors import Tensors
from fleetgate.learn.advantages import Batch
from fleetgate.learn.compiled_ppo import CompiledPpo
from fleetgate.learn.minibatches import Epoch
from fleetgate.learn.settings import Device, PpoSettings
from fleetgate.policy.model import Model


class Ppo(Protocol):
    def update(self, batch: Batch, advantages: Vector, epochs: Iterable[Epoch]) -> dict[str, float]:
        """One gradient step a minibatch. Returns diagnostics over the whole batch, after the last."""

    def shift(self, change: Tensors) -> None:
        """Add to those parameters. Adam's state stays."""

    def model(self) -> Model: ...


def start_ppo(model: Model, settings: PpoSettings, device: Device = "cpu", proximal: float = 0.0) -> Ppo:
    """With a fresh Adam. `proximal` is FedProx's mu: the loss gains mu / 2d |theta - model|^2, for d parameters."""
    if device == "cpu" and settings.backend == "compiled":
        return CompiledPpo(model, settings, proximal)
    from fleetgate.learn.torch_ppo import TorchPpo

    return TorchPpo(model, settings, device, proximal)
