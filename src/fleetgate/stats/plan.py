"""What is to be tested and how: the `[analysis]` table of a study's plan."""

import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from fleetgate.core.errors import unknown
from fleetgate.core.settings import Settings, chosen, key
from fleetgate.stats import protocol
from fleetgate.stats.seed_table import ID_SUITE, METRIC_NAMES, Metric


def _balanced(contrast: dict[str, float]) -> dict[str, float]:
    if len(contrast) < 2 or not all(contrast.values()) or abs(math.fsum(contrast.values())) > 1e-9:
        raise ValueError("needs two or more arms whose coefficients are not 0 and sum to 0, as in {E6 = 1, E1p = -1}")
    return contrast


Coefficients = Annotated[dict[str, float], AfterValidator(_balanced)]
Share = Annotated[float, Field(gt=0, lt=1)]
StudyFlag = Literal["COST_DEGENERATE", "SATURATED"]


class Family(Settings):
    correction: Literal["holm", "bh"] = key(..., "Holm holds the family-wise error rate; BH, the false discovery rate")
    level: Share = key(..., "A claim is supported if its corrected p is at most this")


class Part(Settings):
    """One test of a claim."""

    metric: Metric = key(..., "The rate")
    test: Literal["lower", "higher", "non_inferior", "differs"] = key(..., "What is claimed of method minus control")
    suite: str = key(ID_SUITE, "The test suite", min_length=1)

    @property
    def name(self) -> str:
        return f"{self.metric}_{self.test}" + ("" if self.suite == ID_SUITE else f"_{self.suite}")

    @property
    def label(self) -> str:
        where = "" if self.suite == ID_SUITE else f" at {self.suite.capitalize()}"
        return f"{METRIC_NAMES[self.metric]} {self.test.replace('_', '-')}{where}"

    @property
    def sign(self) -> int:
        """+1 if a larger difference speaks for the claim, -1 if a smaller one does."""
        return -1 if self.test == "lower" or (self.test == "non_inferior" and self.metric != "sr") else 1


class Demotion(Settings):
    """What becomes of a claim that the pilot finds underpowered. Empty keys change nothing."""

    keep: list[str] = key([], "The names of the parts that stay")
    family: str = key("", "The family that it moves to")
    statement: str = key("", "What it then says")


class Claim(Settings):
    statement: str = key("", "The claim in plain words; by default made from the contrast and the parts")
    family: str = key(..., "The family in which its p is corrected")
    contrast: Coefficients = key(..., "Each arm's coefficient: positive for the method, negative for the control")
    parts: list[Part] = key(..., "The tests, all of which must pass", min_length=1)
    margins: dict[Metric, Share] = key({}, "Non-inferiority margins of this claim alone")
    sgda_arm: str = key("", "The arm whose ACCEPT share decides whether the result is credited to SGDA")
    if_flagged: dict[StudyFlag, str] = key({}, "A sentence for the verdict, if the study has that flag")
    demotion: Demotion = key({}, "What it becomes if it is underpowered")
    demoted: bool = key(False, "Whether that has happened")
    dropped: list[Part] = key([], "The parts that demotion took away, which are still described")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names = [part.name for part in [*self.parts, *self.dropped]]
        if len(set(names)) < len(names):
            raise ValueError("a part is listed twice")
        tested = [part.name for part in self.parts]
        for name in self.demotion.keep:
            if name not in tested:
                raise unknown("part", name, tested)
        if self.sgda_arm and self.sgda_arm not in self.contrast:
            raise ValueError(f"sgda_arm {self.sgda_arm!r} is not in the contrast")
        if not self.statement:
            words = f"{contrast_label(self.contrast)}: {', '.join(part.label for part in self.parts)}."
            object.__setattr__(self, "statement", words)
        return self

    @property
    def suites(self) -> list[str]:
        return list(dict.fromkeys(part.suite for part in self.parts))

    @property
    def can_be_demoted(self) -> bool:
        return not self.demoted and bool(self.demotion.keep or self.demotion.family)

    def after_demotion(self) -> "Claim":
        if not self.can_be_demoted:
            return self
        rule = self.demotion
        kept = [part for part in self.parts if not rule.keep or part.name in rule.keep]
        dropped = [part for part in self.parts if part not in kept]
        statement = rule.statement or ("" if dropped else self.statement)
        changes = {"parts": kept, "dropped": dropped, "statement": statement, "family": rule.family or self.family}
        return Claim.model_validate(self.model_dump() | changes | {"demoted": True})


class AnalysisPlan(Settings):
    """What is tested, and how."""

    use: list[str] = key([], "The claims to test; empty for all")
    claims: dict[str, Claim] = key({}, "Claims that join the method's own, or replace the one of that name")
    families: dict[str, Family] = key({}, "Families, likewise")
    contrasts: dict[str, Coefficients] = key({}, "Contrasts that are described and not tested, likewise")
    margins: dict[Metric, Share] = key({}, "Non-inferiority margins, likewise")
    sensitivity_margins: dict[Metric, Share] = key({}, "Margins at which non-inferiority is tried again, likewise")
    equivalence_margin: Share = key(0.05, "The bound of the TOST sensitivity analysis")
    resamples: int = key(5000, "Bootstrap resamples", ge=20, le=1_000_000)
    effect_confidence: Share = key(0.95, "The level of an effect's interval")
    non_inferiority_confidence: Share = key(0.90, "The level of a non-inferiority interval")
    draws: int = chosen(99_999, "Random sign vectors beyond 20 seeds, and random permutations", ge=99, le=1_000_000)
    seed: int = chosen(0, "Seeds the resamples and the draws", ge=0)
    redistribution: Share = key(0.05, "A rise in CR, OR or V_prox from which FAILURE_REDISTRIBUTION is flagged")
    ood_floor: Share = chosen(0.10, "The control's SR out of distribution under which OOD_FLOOR is flagged")
    accept_share: Share = key(0.60, "The ACCEPT share from which a result is credited to SGDA")
    other_accept_shares: list[Share] = key([0.5, 0.7], "Thresholds at which that verdict is also given")
    failure_kinds: list[Metric] = chosen(["cr", "or", "v_prox", "v"], "COST_DEGENERATE demotes claims on these rates")
    sds_arm: str = key("E1", "The arm whose final models test the difficulty score")
    sds_rmse_margin: Share = key(0.01, "How much worse the larger model may predict SR, in H3c and H3cp")

    @model_validator(mode="before")
    @classmethod
    def _over_the_protocol(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        defaults: dict[str, Mapping[str, Any]] = {
            "claims": protocol.CLAIMS,
            "families": protocol.FAMILIES,
            "contrasts": protocol.CONTRASTS,
            "margins": protocol.MARGINS,
            "sensitivity_margins": protocol.SENSITIVITY_MARGINS,
        }
        tables = {name: data.get(name, {}) for name in defaults}
        return data | {name: {**defaults[name], **given} for name, given in tables.items() if isinstance(given, dict)}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name in self.use:
            if name not in self.claims:
                raise unknown("claim", name, self.claims)
        for name, claim in self.claims.items():
            self._check(name, claim)
        if self.use:
            object.__setattr__(self, "claims", {name: c for name, c in self.claims.items() if name in self.use})
        return self

    def _check(self, name: str, claim: Claim) -> None:
        families = [claim.family, claim.demotion.family or claim.family]
        if protocol.SDS_FAMILY in families or name.startswith("H3"):
            raise ValueError(f"claim {name}: names that begin with H3, and the family sds, belong to the 11 SDS tests")
        for family in families:
            if family not in self.families:
                raise unknown(f"family in claim {name}:", family, self.families)
        for part in [*claim.parts, *claim.dropped]:
            if part.test == "non_inferior" and part.metric not in self.margins | claim.margins:
                raise ValueError(f"claim {name} needs a margin for {part.metric}, as in margins.{part.metric} = 0.02")

    def margin(self, claim: Claim, part: Part) -> float:
        return (self.margins | claim.margins)[part.metric] if part.test == "non_inferior" else 0.0

    def demoted(self, names: Iterable[str]) -> "AnalysisPlan":
        """The plan with these claims demoted. One that has no demotion, or has had it, stays as it is."""
        claims = dict(self.claims)
        for name in names:
            if name not in claims:
                raise unknown("claim", name, claims)
            claims[name] = claims[name].after_demotion()
        return self.model_copy(update={"claims": claims})


def contrast_label(contrast: Mapping[str, float]) -> str:
    """As in `E6 - E1p`."""
    terms = sorted(contrast.items(), key=lambda term: (term[1] < 0, term[0]))
    words = (("- " if c < 0 else "+ ") + ("" if abs(c) == 1 else f"{abs(c):g} ") + arm for arm, c in terms)
    return " ".join(words).removeprefix("+ ")
