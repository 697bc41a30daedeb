"""PPO-penalty: PPO on a reward from which accidents and near misses are subtracted.

PPO is from Schulman and others, arXiv 1707.06347.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fleetgate.core.tensors import State
from fleetgate.learn.learner import Iteration, MethodLearner, Sample, ppo_iteration
from fleetgate.learn.settings import FedProxSettings, PpoSettings
from fleetgate.policy.model import Model
from fleetgate.sim.episode import Penalty

if TYPE_CHECKING:
    from fleetgate.learn.ppo import Ppo


@dataclass(frozen=True)
class PpoPenalty(MethodLearner):
    """With `fedprox`, the loss gains mu / 2d |theta - theta_t|^2, for d parameters and the round's model theta_t."""

    name = "ppo-penalty"
    ppo: PpoSettings = PpoSettings()
    penalty: Penalty = Penalty()
    fedprox: FedProxSettings | None = None

    def train(self, model: Model, sample: Sample, state: State) -> Iterator[Iteration]:
        from fleetgate.learn.advantages import make_batch
        from fleetgate.learn.ppo import start_ppo

        ppo = start_ppo(model, self.ppo, proximal=self.fedprox.mu if self.fedprox else 0.0)
        while True:
            rollout = sample(model, self.ppo.rollout_steps)
            batch = make_batch(rollout.segments, model, self.penalty, self.ppo)
            iteration = self._finished(ppo, ppo_iteration(ppo, self.ppo, rollout, batch, batch.reward_advantages))
            model = iteration.model
            yield iteration

    def _finished(self, ppo: "Ppo", iteration: Iteration) -> Iteration:
        """For a variant that moves the parameters further."""
        return iteration
