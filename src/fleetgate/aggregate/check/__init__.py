"""A check stands between the uploads and the model. It refuses an upload, or passes it on, perhaps changed."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from fleetgate.aggregate.bounds import Channel
from fleetgate.aggregate.updates import shortened
from fleetgate.core.errors import InputError
from fleetgate.core.tensors import State, Tensors

Fault = Literal["misshapen", "non-finite", "impossible-rates"]


class Update(NamedTuple):
    """What a client uploaded."""

    parameters: Tensors
    rates: dict[Channel, float]
    difficulty: float
    measures: Mapping[str, float] = {}  # what the checks found, under the records' names

    def measured(self, parameters: Tensors, **measures: float) -> "Update":
        return self._replace(parameters=parameters, measures={**self.measures, **measures})

    def shrunk(self, start: Tensors, factor: float, **measures: float) -> "Update":
        return self.measured(shortened(self.parameters, start, dict.fromkeys(self.parameters, factor)), **measures)

    @property
    def trust(self) -> float:
        """The share that the checks on its client's past rounds left. Clipping judges this round alone."""
        return self.measures.get("drift_factor", 1) * self.measures.get("haste_factor", 1)


class Expected(NamedTuple):
    """What the server knows of that client."""

    start: Tensors  # the parameters that it was sent
    episodes: int  # on which it scores itself
    has_violations: bool
    difficulty: float | None  # None for a site's own scenario
    generic_cost: bool = False


class CheckError(InputError):
    def __init__(self, fault: Fault, detail: str) -> None:
        super().__init__(detail)
        self.fault = fault


class Check:
    def __call__(self, update: Update, expected: Expected) -> Update:
        """One upload as it arrives, while its client can still try again. Raises CheckError.

        There is no state here, since the order of arrival must not change a result.
        """
        return update

    def review(self, updates: dict[int, Update], starts: Mapping[int, Tensors], state: State) -> dict[int, Update]:
        """All of a round's uploads, and the parameters that each client was sent, by client id and in its order."""
        return updates
