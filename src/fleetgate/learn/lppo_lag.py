"""LPPO-Lag: PPO without penalties, held to E[C_ind] <= d_safe by a Lagrange multiplier.

It is a form of PPO-Lagrangian, as in "Benchmarking Safe Exploration in Deep Reinforcement Learning".
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fleetgate.core.arrays import Vector
from fleetgate.core.tensors import State
from fleetgate.learn.learner import Iteration, MethodLearner, Sample, ppo_iteration
from fleetgate.learn.settings import LagrangianSettings, PpoSettings
from fleetgate.policy.model import Model
from fleetgate.sim.episode import NO_PENALTY


@dataclass(frozen=True)
class LppoLag(MethodLearner):
    name = "lppo-lag"
    ppo: PpoSettings = PpoSettings()
    lagrangian: LagrangianSettings = LagrangianSettings()

    def train(self, model: Model, sample: Sample, state: State) -> Iterator[Iteration]:
        from fleetgate.learn.advantages import make_batch
        from fleetgate.learn.ppo import start_ppo

        ppo = start_ppo(model, self.ppo)
        while True:
            rollout = sample(model, self.ppo.rollout_steps)
            batch = make_batch(rollout.segments, model, NO_PENALTY, self.ppo)
            self.update_multiplier(rollout.unsafe, state)
            multiplier = state["multiplier"]
            advantages = combined_advantages(
                batch.reward_advantages, batch.cost_advantages, multiplier, self.lagrangian
            )
            iteration = ppo_iteration(ppo, self.ppo, rollout, batch, advantages)
            iteration.diagnostics["lambda_saturation"] = float(multiplier == self.lagrangian.lambda_max)
            model = iteration.model
            yield iteration

    def update_multiplier(self, unsafe: Sequence[bool], state: State) -> None:
        state["multiplier"] = next_multiplier(state["multiplier"], unsafe, self.lagrangian)

    def initial_state(self) -> State:
        return {"multiplier": self.lagrangian.lambda_start}

    def telemetry(self, state: State) -> dict[str, float]:
        return {"lambda_local": state["multiplier"]}


def next_multiplier(multiplier: float, unsafe: Sequence[bool], settings: LagrangianSettings) -> float:
    """clip(lambda + eta (mean C_ind - d_safe), 0, lambda_max), over the episodes that finished, if any."""
    if not unsafe:
        return multiplier
    moved = multiplier + settings.eta * (sum(unsafe) / len(unsafe) - settings.d_safe)
    return min(max(moved, 0.0), settings.lambda_max)


def combined_advantages(reward: Vector, cost: Vector, multiplier: float, settings: LagrangianSettings) -> Vector:
    """(A_r / r_unit - lambda A_c) / (1 + lambda), with a value for each step."""
    return (reward / settings.r_unit - multiplier * cost) / (1 + multiplier)
