"""A tensor that the learner does not train stays as it was."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fleetgate.aggregate.check import Check, Update
from fleetgate.core.tensors import State, Tensors


@dataclass(frozen=True)
class Frozen(Check):
    names: tuple[str, ...]

    def review(self, updates: dict[int, Update], starts: Mapping[int, Tensors], state: State) -> dict[int, Update]:
        return {client: self._restored(update, starts[client]) for client, update in updates.items()}

    def _restored(self, update: Update, start: Tensors) -> Update:
        changed = sum(not np.array_equal(update.parameters[name], start[name]) for name in self.names)
        return update.measured(update.parameters | {name: start[name] for name in self.names}, frozen_changed=changed)
