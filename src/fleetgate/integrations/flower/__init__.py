"""SGDA, with optional ServerOps and release tests, as a strategy for Flower's message API."""

from importlib.util import find_spec

if not find_spec("flwr"):
    raise ModuleNotFoundError("this needs Flower: install Fleetgate with its `flower` extra", name="flwr")

from fleetgate.integrations.flower.releases import Releases
from fleetgate.integrations.flower.server_ops import ServerOps
from fleetgate.integrations.flower.strategy import SgdaStrategy

__all__ = ["Releases", "ServerOps", "SgdaStrategy"]
