"""Config keys of the learners."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from fleetgate.core.settings import Settings, chosen, key
from fleetgate.policy.history import MAX_STEPS
from fleetgate.policy.network import MAX_DEPTH

Device = Literal["cpu", "cuda"]
Units = Annotated[int, Field(ge=1, le=1024)]
_DEPTH: dict[str, Any] = {"min_length": 1, "max_length": MAX_DEPTH}


class PpoSettings(Settings):
    """PPO, on the clients and in fine-tuning."""

    rollout_steps: int = key(2048, "Steps in one local iteration", ge=2, le=2**20)
    epochs: int = key(10, "Passes over each rollout", ge=1, le=1000)
    minibatch: int = key(64, "Steps in a minibatch", ge=1)
    learning_rate: float = key(3e-4, "Adam's step size", gt=0)
    clip: float = key(0.2, "Clip range of the probability ratio", gt=0, le=1)
    gamma: float = key(0.99, "Discount of the reward", ge=0, le=1)
    gamma_cost: float = key(1.0, "Discount of the cost", ge=0, le=1)
    gae_lambda: float = key(0.95, "Decay of generalised advantage estimation", ge=0, le=1)
    train_sigma: bool = chosen(False, "Whether the policy's standard deviation is trained, or stays as in theta_0")
    backend: Literal["compiled", "torch"] = key("compiled", 'What takes gradients on a CPU: "compiled" or "torch"')

    @model_validator(mode="after")
    def _whole_minibatches(self) -> Self:
        if self.rollout_steps % self.minibatch:
            raise ValueError(f"rollout_steps ({self.rollout_steps}) must be a multiple of minibatch ({self.minibatch})")
        return self


class LagrangianSettings(Settings):
    """LPPO-Lag's constraint E[C_ind] <= d_safe."""

    d_safe: float = chosen(0.1, "Share of episodes that may be unsafe", ge=0, le=1)
    eta: float = key(0.01, "Step size of the multiplier", ge=0)
    lambda_max: float = key(10.0, "Cap on the multiplier", ge=0)
    lambda_start: float = chosen(1.0, "The multiplier before round 0", ge=0)
    r_unit: float = chosen(100.0, "Reward that weighs as much as one unit of cost", gt=0)

    @model_validator(mode="after")
    def _starts_under_cap(self) -> Self:
        if self.lambda_start > self.lambda_max:
            raise ValueError("lambda_start must not exceed lambda_max")
        return self


class PidSettings(Settings):
    """PID-Lagrangian's controller. Its integral gain is lagrangian.eta."""

    kp: float = key(2.0, "Gain on how far C_ind is above d_safe", ge=0, le=1e6)
    kd: float = key(2.0, "Gain on its rise since the last iteration", ge=0, le=1e6)
    memory: float = key(0.8, "Share of that excess's running mean that an iteration keeps", ge=0, lt=1)


class FleetSettings(Settings):
    """The arm fleet's learner and network."""

    hidden: list[Units] = key([128, 128], "ReLU units in each layer of the actor and the cost critic", **_DEPTH)
    reward_hidden: list[Units] = key([64, 64], "The same of the reward critic", **_DEPTH)
    features: bool = key(True, "Whether a driver reads the conflict features, or the raw observation")
    history: int = key(0, "Earlier steps whose commands, and the car's response, it reads too", ge=0, le=MAX_STEPS)
    rollout_steps: int = key(6144, "Steps in one local iteration", ge=2, le=2**20)
    epochs: int = key(2, "Passes over each rollout", ge=1, le=1000)
    keep: float = key(0.35, "Share of its steps that a pass draws", ge=0.01, le=1)
    minibatch: int = key(256, "Drawn steps in a minibatch", ge=1)
    learning_rate: float = key(1.5e-3, "Adam's first step size, which falls over the run", gt=0)
    further_rate: float = key(0.25, "Share of that for a run that goes on from a trained model", gt=0, le=1)
    least_rate: float = key(0.03, "Floor of the step size, as a share of its first", gt=0, le=1)
    adam_memory: bool = key(True, "Whether a client keeps Adam's second moments from round to round")
    clip: float = key(0.2, "Clip range of the probability ratio", gt=0, le=1)
    gamma: float = key(0.99, "Discount of the reward", ge=0, le=1)
    gamma_cost: float = key(0.995, "Discount of the cost", ge=0, le=1)
    gae_lambda: float = key(0.97, "Decay of generalised advantage estimation", ge=0, le=1)
    least_sigma: float = key(0.45, "Floor of the policy's standard deviation, as a share of its first", gt=0, le=1)
    accident_cost: float = key(2.0, "Cost of an accident, which ends its episode, in near misses", gt=0, le=1000)
    d_safe: float = key(0.02, "Share of a client's episodes that may be unsafe", gt=0, le=1)
    multiplier_min: float = key(0.3, "Least price of a near miss, in typical returns", ge=1e-6, le=1e6)
    multiplier_max: float = key(2.0, "Most", ge=1e-6, le=1e6)
    multiplier_rise: float = key(0.3, "Share of the run in which it can rise from one to the other", ge=1e-3, le=1e3)
    backend: Literal["compiled", "torch", "cuda"] = key(
        "compiled", 'What takes a client\'s gradients: "compiled", "torch", or "cuda" for PyTorch on a GPU'
    )

    @model_validator(mode="after")
    def _multiplier_has_room(self) -> Self:
        if self.multiplier_min > self.multiplier_max:
            raise ValueError("multiplier_min must not exceed multiplier_max")
        return self

    @model_validator(mode="after")
    def _history_follows_features(self) -> Self:
        if self.history and not self.features:
            raise ValueError("history needs features")
        return self


class FedProxSettings(Settings):
    """E3's proximal term, mu / 2d |theta - theta_t|^2 for d parameters."""

    mu: float = chosen(0.01, "Its weight; the method picks from 0.001, 0.01 and 0.1", ge=0)
