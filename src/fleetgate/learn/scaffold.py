"""The client's half of SCAFFOLD: PPO-penalty, with a correction from the server that cancels the client's drift.

Adam rescales gradients, so the correction is added to the parameters: an equal share after each iteration.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

from fleetgate.core.tensors import State, Tensors
from fleetgate.learn.learner import Iteration, Sample, ppo_iteration
from fleetgate.learn.ppo_penalty import PpoPenalty
from fleetgate.policy.model import Model


@dataclass(frozen=True)
class Scaffold(PpoPenalty):
    name = "scaffold"
    correction: Tensors = field(default_factory=dict, compare=False)  # of one iteration

    def corrected(self, correction: Tensors, iterations: int) -> Self:
        return replace(self, correction={name: tensor / iterations for name, tensor in correction.items()})

    def train(self, model: Model, sample: Sample, state: State) -> Iterator[Iteration]:
        from fleetgate.learn.advantages import make_batch
        from fleetgate.learn.ppo import start_ppo

        ppo = start_ppo(model, self.ppo)
        while True:
            rollout = sample(model, self.ppo.rollout_steps)
            batch = make_batch(rollout.segments, model, self.penalty, self.ppo)
            iteration = ppo_iteration(ppo, self.ppo, rollout, batch, batch.reward_advantages)
            ppo.shift(self.correction)
            model = ppo.model()
            yield iteration._replace(model=model)
