"""The client's half of SCAFFOLD: PPO-penalty, with a correction from the server that cancels the client's drift.

Adam rescales gradients, so the correction is added to the parameters: an equal share after each iteration.
"""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

from fleetgate.core.tensors import Tensors
from fleetgate.learn.learner import Iteration
from fleetgate.learn.ppo_penalty import PpoPenalty

if TYPE_CHECKING:
    from fleetgate.learn.ppo import Ppo


@dataclass(frozen=True)
class Scaffold(PpoPenalty):
    name = "scaffold"
    correction: Tensors = field(default_factory=dict, compare=False)  # of one iteration

    def corrected(self, correction: Tensors, iterations: int) -> Self:
        return replace(self, correction={name: tensor / iterations for name, tensor in correction.items()})

    def _finished(self, ppo: "Ppo", iteration: Iteration) -> Iteration:
        ppo.shift(self.correction)
        return iteration._replace(model=ppo.model())
