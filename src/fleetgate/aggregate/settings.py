"""Config keys of the server's parts."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from fleetgate.core.settings import Settings, chosen, key

Rate = Annotated[float, Field(ge=0, le=1)]


class ParticipationSettings(Settings):
    """E13's schedule."""

    full_rounds: int = key(10, "Rounds with every client, before half are drawn for each", ge=0)


class ScoringSettings(Settings):
    """Scoring a model, on a client and on the fit grid alike."""

    episodes: int = key(25, "Episodes for each client, and for each fit scenario", ge=1, le=100_000)
    confidence: float = chosen(0.9, "One-sided confidence of the Wilson bounds", ge=0.5, lt=1)


class CurveSettings(Settings):
    """The expected rates at each difficulty, and the cap on CR."""

    refit_every: Annotated[int, Field(ge=1)] | Literal["never"] = chosen(
        10, 'Rounds between refits; "never" (or inf) fits in round 0 only'
    )
    cap_quantile: float = key(0.9, "Nearest-rank quantile of the fit grid's CR^U that gives q_t", gt=0, le=1)
    c_hard: Rate | Literal["auto"] = chosen("auto", 'Ceiling on c_max; "auto" is q_0')
    locked_q0: Rate | Literal["off"] = key("off", 'Stop with PRELOCK_MISMATCH unless q_0 is this, or "off"')
    weak_r2: float = key(0.3, "A curve with a lower R^2 is flagged FIT_WEAK", ge=0, le=1)
    weak_support: float = key(0.1, "Share of clients that may lie outside the fitted range unflagged", ge=0, le=1)

    @field_validator("refit_every", mode="before")
    @classmethod
    def _infinite(cls, value: Any) -> Any:
        return "never" if value == math.inf else value

    def refits(self, round_: int) -> bool:
        return round_ == 0 or (self.refit_every != "never" and round_ % self.refit_every == 0)


class SgdaSettings(Settings):
    """The gate, the score and the weights."""

    alpha: float = chosen(0.3, "Weight of the new value in each moving average", gt=0, le=1)
    k_cap: float = key(15.0, "Steepness of the gate", ge=0, le=1e6)
    g_min: float = chosen(0.01, "Floor of the gate", gt=0, le=1)
    lambda_: float = chosen(1.0, "Weight of collisions in the score", ge=0, le=1e6, alias="lambda")
    mu: float = chosen(0.5, "Weight of violations in the score", ge=0, le=1e6)
    beta_min: float = chosen(1.0, "Sharpness of the weights in round 0, and its floor", ge=0, le=1e6)
    beta_max: float = chosen(5.0, "Sharpness from round t_beta on", ge=0, le=1e6)
    t_beta: int = chosen(50, "Rounds over which beta rises", ge=1)
    entropy_floor: float = key(0.5, "Least entropy of the weights, as a share of log K", ge=0, lt=1)

    @model_validator(mode="after")
    def _beta_rises(self) -> Self:
        if self.beta_max < self.beta_min:
            raise ValueError("beta_max must not be below beta_min")
        return self


class MomentumSettings(Settings):
    """The server's momentum, in the arm fleet."""

    mu: float = key(0.8, "Share of its velocity that it keeps from round to round", ge=0, lt=1)


class FedAvgMSettings(Settings):
    """The server's momentum, in the arm fedavgm."""

    mu: float = key(0.5, "Share of its velocity that it keeps from round to round", ge=0, lt=1)
    rate: float = key(1.0, "The server's step size", gt=0, le=1e3)


class FedAdamSettings(Settings):
    """The server's Adam, in the arm fedadam."""

    rate: float = key(0.01, "The server's step size", gt=0, le=1e3)
    beta_1: float = key(0.9, "Decay of the running mean of the updates", ge=0, lt=1)
    beta_2: float = key(0.99, "The same of their squares", ge=0, lt=1)
    tau: float = key(1e-3, "Added to the root of the latter", ge=1e-12, le=1e3)


class DswpaSettings(Settings):
    """Aggregation by the vehicles' similarity, in the arm fleet-dswpa."""

    tau: float = chosen(0.25, "The lower it is, the less a client takes from unlike vehicles", ge=1e-3, le=1e6)


# A stream's episodes are PASS's, then the release test's, and then a personal model's.
MAX_N_EVAL, MAX_RELEASE_EPISODES = 600_000, 400_000


class AcceptanceSettings(Settings):
    """The PASS test of a candidate against the previous model."""

    n_eval: int = key(48, "Episodes for each candidate; a multiple of 6", ge=6, le=MAX_N_EVAL, multiple_of=6)
    confidence: float = key(0.9, "One-sided confidence of the paired t bounds", ge=0.5, lt=1)
    reward_margin: float = key(0.05, "eps_r, as a share of R_scale", ge=0, le=1e6)
    eps_c: float = chosen(0.05, "Margin on C_ind", ge=0, le=1)
    hard_factor: float = key(1.5, "Margin on the hard layer, as a multiple of eps_c", ge=0, le=1e6)
    r_scale: Annotated[float, Field(gt=0, le=1e12)] | Literal["auto"] = chosen(
        "auto", 'R_scale; "auto" is theta_0\'s mean absolute return in the first fit'
    )


class ReleaseSettings(Settings):
    """The test that a working model must pass before users are handed it."""

    enabled: bool = key(False, "Whether there is such a test; without it, the latest model is handed out")
    candidates: int = key(10, "Working models that are tested, evenly spread, the last at the run's end", ge=1, le=1000)
    confidence: float = key(0.95, "Chance that no release of the run breaks a margin", ge=0.5, le=1 - 1e-9)
    margin_sr: float = key(0.03, "How far success may fall below the start or any earlier release", ge=1e-4, le=0.5)
    margin_cr: float = key(0.02, "How far CR may rise", ge=1e-4, le=0.5)
    margin_c_ind: float = key(0.03, "How far unsafe episodes may rise", ge=1e-4, le=0.5)
    max_episodes: int = key(6000, "Most episodes that one model drives in one test", ge=1, le=MAX_RELEASE_EPISODES)
    personal_episodes: int = key(3000, "A lower cap, for the test of each client's personal model", ge=1, le=48_000)

    @property
    def margins(self) -> dict[str, float]:
        return {"sr": self.margin_sr, "cr": self.margin_cr, "c_ind": self.margin_c_ind}


RobustRule = Literal["median", "trimmed-mean", "geometric-median", "multi-krum", "arc-nnm"]


class DefenceSettings(Settings):
    """The server's defences against clients that are broken, or lie."""

    enabled: bool = key(False, "Whether updates are clipped, claims checked, weights capped and suspects named")
    clip: float = key(2.0, "Greatest change of a tensor, in its usual changes", ge=1, le=1e6)
    drift: float = key(2.0, "Greatest lasting pull away from the others, in the median client's", ge=1, le=1e6)
    haste: float = key(3.0, "In driving, the greatest lasting push on the throttle, in standard errors", ge=1, le=1e6)
    weight_cap: float = key(2.0, "Greatest weight, in equal shares; a suspect's is 1", ge=1, le=1e6)
    checked_clients: int = key(2, "Clients whose scores the server drives again each round, beside any in doubt", ge=0)
    merge: Literal["arm", RobustRule] = key(
        "arm", '"arm" for its own; or "median", "trimmed-mean", "geometric-median", "multi-krum" or "arc-nnm"'
    )
    tolerated: Annotated[int, Field(ge=0)] | Literal["auto"] = key(
        "auto", 'Bad clients that such a merge allows for; "auto" is the most that are under a third'
    )

    def tolerated_of(self, clients: int) -> int:
        """No rule can allow for half."""
        return (clients - 1) // 3 if self.tolerated == "auto" else min(self.tolerated, (clients - 1) // 2)

    @property
    def takes_a_median(self) -> bool:
        return self.merge in ("median", "geometric-median")


class DistillSettings(Settings):
    """E12's distillation of the clients' policies into the aggregate."""

    episodes: int = chosen(4, "Sampled episodes of each distill scenario", ge=1, le=10_000)
    gradient_steps: int = chosen(200, "Gradient steps", ge=1, le=1_000_000)
    minibatch: int = chosen(256, "States in a minibatch", ge=1)
    learning_rate: float = chosen(3e-4, "Adam's first step size, which falls to 0 along a cosine", gt=0)


class FinetuneSettings(Settings):
    """The server's fine-tuning of the chosen model."""

    episodes: int = key(4, "On-policy episodes", ge=1, le=10_000)
    gradient_steps: int = key(50, "Gradient steps", ge=1, le=1_000_000)
    minibatch: int = key(64, "Steps in a minibatch", ge=1)
