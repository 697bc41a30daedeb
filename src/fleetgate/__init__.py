"""Safety-aware federated reinforcement learning for autonomous driving.

The names in `__all__` are the Python API. Each loads at its first use, so importing this is quick.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fleetgate.api.policy import Policy, load_policy
    from fleetgate.api.sgda import Sgda, Weights
    from fleetgate.core.errors import FleetgateError, InputError
    from fleetgate.notebook.evaluation import Evaluation
    from fleetgate.notebook.run import Run, open_run, run
    from fleetgate.sim.own.definition import GymTask, Scenario

__version__ = "0.2.0.dev0"
__all__ = [
    "Evaluation",
    "FleetgateError",
    "GymTask",
    "InputError",
    "Policy",
    "Run",
    "Scenario",
    "Sgda",
    "Weights",
    "load_policy",
    "open_run",
    "run",
]

_HOMES = {
    "api.policy": ("Policy", "load_policy"),
    "api.sgda": ("Sgda", "Weights"),
    "core.errors": ("FleetgateError", "InputError"),
    "notebook.evaluation": ("Evaluation",),
    "notebook.run": ("Run", "open_run", "run"),
    "sim.own.definition": ("GymTask", "Scenario"),
}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
