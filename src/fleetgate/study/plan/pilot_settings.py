"""The plan's [pilots] tables. Their defaults are the protocol."""

from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, Field, field_validator, model_validator

from fleetgate.core.settings import Settings, chosen, key
from fleetgate.stats.power import PowerSettings

T = TypeVar("T")


def _distinct(values: list[T]) -> list[T]:
    if repeated := [value for place, value in enumerate(values) if value in values[:place]]:
        raise ValueError(f"lists {repeated[0]} twice")
    return values


Seeds = Annotated[list[Annotated[int, Field(ge=0, lt=2**53)]], Field(min_length=1, max_length=1000)]
Choices = Annotated[list[T], Field(min_length=1, max_length=50), AfterValidator(_distinct)]
Size = Annotated[int, Field(ge=1)] | Literal["same"]
Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0)]
Pair = Annotated[list[Weight], Field(min_length=2, max_length=2)]
NEval = Annotated[int, Field(ge=6, le=60_000, multiple_of=6)]
Episodes = Annotated[int, Field(ge=1, le=100_000)]
_CLIENTS = 'K; "same" follows [run], and so do clients that [run] lists'
_ROUNDS = 'T; "same" follows [run]'


class StagePlan(Settings):
    skip: bool = key(False, "Leave the stage out, and keep the values under [run]")
    seeds: Seeds
    clients: Size = key("same", _CLIENTS)
    rounds: Size = key("same", _ROUNDS)
    iterations: Size = key("same", 'E; "same" follows [run]')
    set: dict[str, Any] = key({}, "Config keys of this stage's runs alone")


class P0Plan(StagePlan):
    seeds: Seeds = key([1000], "One reference run for each")
    clients: Size = key(4, _CLIENTS)
    rounds: Size = key(50, _ROUNDS)
    arm: str = chosen("E1", "The arm whose final model is the reference policy")
    episodes: Episodes = chosen(50, "Of each Train and sds-dev scenario")
    d_prox: Choices[Annotated[float, Field(gt=0, le=50)]] = chosen([0.5, 1.0], "The gaps to pick from, in metres")
    t_ttc: Choices[Annotated[float, Field(gt=0, le=60)]] = chosen([1.0, 1.5, 2.0], "The times to pick from, in seconds")
    c_ind_low: Share = key(0.10, "The least C_ind of the reference policy")
    c_ind_high: Share = key(0.80, "The greatest")
    least_rate: Share = key(0.02, "The least CR, and the least V")
    disturbance_episodes: Episodes = chosen(800, "With the disturbance knobs at 0, and again at 1")
    least_move: Share = key(0.05, "How far those knobs must move CR")
    raise_shock: Literal["amplitude", "length", "off"] = chosen("amplitude", "What is raised, once, if they do not")
    shock_factor: float = chosen(1.5, "By how much", gt=1, le=100)

    @model_validator(mode="after")
    def _a_range(self) -> Self:
        if self.c_ind_high < self.c_ind_low:
            raise ValueError("c_ind_high must not be below c_ind_low")
        return self


class P1Plan(StagePlan):
    seeds: Seeds = key([1100], "One run for each, at each d_safe")
    clients: Size = key(8, _CLIENTS)
    rounds: Size = key(5, _ROUNDS)
    arm: str = chosen("E6", "The arm that plays; it must learn by LPPO-Lag")
    unsafe_rates: Literal["training", "scoring"] = chosen("training", "The episodes whose C_ind gives d_safe")
    quantiles: Choices[Annotated[float, Field(gt=0, le=1)]] = key([0.25, 0.40, 0.50], "Tried for d_safe, in turn")
    saturated_from: Share = key(0.80, "The share of iterations at the cap from which a client is saturated")
    widespread_from: Share = key(0.5, "The share of saturated clients from which saturation is widespread")
    ladder: Choices[NEval] = key([24, 48, 96, 192], "The values of n_eval to pick from")
    amended_ladder: list[NEval] = chosen([], "Larger ones, by an amendment made beforehand", max_length=50)
    eps_c: Choices[Share] = key([0.02, 0.035, 0.05], "The margins to pick from")
    harmless_passes: Share = key(0.95, "The least chance that a candidate passes against its exchangeable twin")
    cost_shift: float = key(0.05, "The rise in C_ind that PASS must catch", gt=0, le=1)
    harmful_passes: Share = key(0.20, "The greatest chance that a candidate with that rise passes")
    update_seeds: Seeds = chosen(list(range(1110, 1122)), "One update of P1's model for each; any two are a pair")
    amended_seeds: Seeds = chosen(list(range(1150, 1162)), "Likewise, for amended_ladder")
    pool_factor: int = chosen(3, "Each update drives this many times the ladder's largest n_eval", ge=1, le=100)
    draws: int = chosen(200, "Sets of n_eval episodes drawn from those, for each pair", ge=1, le=10_000)

    @field_validator("update_seeds", "amended_seeds")
    @classmethod
    def _pairs(cls, seeds: list[int]) -> list[int]:
        if not 2 <= len(seeds) <= 100:
            raise ValueError("needs 2 to 100 seeds")
        return seeds

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if min(self.amended_ladder, default=max(self.ladder) + 1) <= max(self.ladder):
            raise ValueError("amended_ladder must lie above ladder")
        if len(set(self.every_seed)) < len(self.every_seed):
            raise ValueError("overlapping seeds: one occurs twice among seeds, update_seeds and amended_seeds")
        return self

    @property
    def every_seed(self) -> list[int]:
        return [*self.seeds, *self.update_seeds, *self.amended_seeds]


class TuningPlan(StagePlan):
    seeds: Seeds = key([1200, 1201, 1202, 1203, 1204], "One run for each, at each point of each grid")
    episodes: Episodes = key(50, "Of each validation scenario")
    sr_margin: Share = key(0.03, "How far a point's SR may fall below the reference's")
    c_ind_margin: Share = key(0.05, "How far its C_ind may rise above the reference's")
    lambda2: Choices[Weight] = key([1.0, 3.0, 5.0], "PPO's grid, crossed with lambda3")
    lambda3: Choices[Weight] = key([0.5, 2.0], "Likewise")
    eta: Choices[Weight] = key([0.005, 0.01, 0.02], "LPPO-Lag's grid, crossed with lambda_max")
    lambda_max: Choices[Weight] = key([5.0, 10.0], "Likewise")
    mu_prox: Choices[Weight] = key([0.001, 0.01, 0.1], "E3's grid, played if the plan has E3")
    score_weights: Choices[Pair] = chosen([[1.0, 0.5], [2.0, 1.0]], "SGDA's (lambda, mu), crossed with betas")
    betas: Choices[Pair] = chosen([[1.0, 5.0], [2.0, 10.0]], "SGDA's (beta_min, beta_max)")


class P2Plan(StagePlan):
    seeds: Seeds = key([1300, 1301, 1302, 1303, 1304], "One run of each arm for each")
    clients: Size = key(4, _CLIENTS)
    arms: Choices[str] | Literal["auto"] = key(
        "auto", 'Labels under [arms]; "auto" is those that the powered claims compare'
    )
    episodes: Episodes = key(200, "For each seed, on each suite that those claims name; rounded up to whole scenarios")
    h3_arm: str = chosen("auto", 'Whose models drive h3-dev; "auto" is analysis.sds_arm, else E1p, else the first arm')
    h3_episodes: int = chosen(100, "Of each h3-dev scenario; with 0, H3's power rests on a model", ge=0, le=100_000)
    power: PowerSettings = PowerSettings()


class PilotPlan(Settings):
    """The four stages before the lock, in the order of play."""

    p0: P0Plan = P0Plan()
    p1: P1Plan = P1Plan()
    tuning: TuningPlan = TuningPlan()
    p2: P2Plan = P2Plan()
