"""An arm is a list of parts: one variant of the method. This file has the built-in arms, and builds a user's own."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from typing import Any, Literal, Self, get_args

from pydantic import ValidationInfo, field_validator

from fleetgate.aggregate.acceptance import ServerStep
from fleetgate.aggregate.acceptance.finetuning import FineTuning
from fleetgate.aggregate.acceptance.pass_test import PassTest
from fleetgate.aggregate.budget import EpisodeUse
from fleetgate.aggregate.check import Check
from fleetgate.aggregate.check.clipping import Clipping
from fleetgate.aggregate.check.difficulty import KnownDifficulty
from fleetgate.aggregate.check.drift import Drift
from fleetgate.aggregate.check.finite import Finite
from fleetgate.aggregate.check.frozen import Frozen
from fleetgate.aggregate.check.haste import Haste
from fleetgate.aggregate.check.rates import PossibleRates
from fleetgate.aggregate.check.shape import Shape
from fleetgate.aggregate.fallback import ByShares, Fallback, HalfStep
from fleetgate.aggregate.merge import Merge
from fleetgate.aggregate.merge.control_variates import ControlVariates
from fleetgate.aggregate.merge.distillation import Distillation
from fleetgate.aggregate.merge.dswpa import Dswpa
from fleetgate.aggregate.merge.fednova import FedNova
from fleetgate.aggregate.merge.heads import Heads
from fleetgate.aggregate.merge.mean import Mean
from fleetgate.aggregate.merge.robust import Robust
from fleetgate.aggregate.merge.separate import Separate
from fleetgate.aggregate.optimiser import Optimiser
from fleetgate.aggregate.optimiser.fedadam import FedAdam
from fleetgate.aggregate.optimiser.fedavgm import FedAvgM
from fleetgate.aggregate.optimiser.full_step import FullStep
from fleetgate.aggregate.optimiser.momentum import Momentum
from fleetgate.aggregate.settings import DefenceSettings, RobustRule
from fleetgate.aggregate.weighting import Weighting
from fleetgate.aggregate.weighting.equal import Equal
from fleetgate.aggregate.weighting.fedavg import FedAvg
from fleetgate.aggregate.weighting.sgda import Sgda
from fleetgate.core.errors import InputError
from fleetgate.core.plugin import Plugin
from fleetgate.core.settings import Settings, key
from fleetgate.core.user_code import Imported, is_import_path
from fleetgate.federation.plugins import OwnMerge, OwnOptimiser, OwnRule
from fleetgate.learn.fleet.learner import FleetPpo
from fleetgate.learn.learner import Learner
from fleetgate.learn.lppo_lag import LppoLag
from fleetgate.learn.own import OwnLearner
from fleetgate.learn.pid_lagrangian import PidLagrangian
from fleetgate.learn.ppo_penalty import PpoPenalty
from fleetgate.learn.scaffold import Scaffold
from fleetgate.learn.settings import FedProxSettings
from fleetgate.privacy.settings import PrivacySettings

NAME_PATTERN = r"^[A-Za-z][A-Za-z0-9_-]{0,39}$"
Participation = Literal["everyone", "random-half", "nearest-half", "rotating-half", "pooled"]
SERVER_OPS = (PassTest(), FineTuning())
_SINGLE_PARTS = ("weighting", "merge", "optimiser", "learner")


@dataclass(frozen=True)
class Arm:
    alias: str
    learner: Learner
    weighting: Weighting
    steps: tuple[ServerStep, ...] = ()  # with none, the arm's candidate is published untested
    merge: Merge = Mean()
    optimiser: Optimiser = FullStep()
    checks: tuple[Check, ...] = (Shape(), Finite(), PossibleRates())
    participation: Participation = "everyone"
    fallback: Fallback = ByShares()
    defended: bool = False  # whether claims are checked, suspects named and weights capped

    def configured(self, config: Settings) -> Self:
        """With each part's settings from a run's config. A part names its fields for the tables that it takes."""

        def part(default: Any) -> Any:
            tables = [field.name for field in fields(default) if isinstance(getattr(default, field.name), Settings)]
            return replace(default, **{table: getattr(config, table) for table in tables})

        single = {name: part(getattr(self, name)) for name in _SINGLE_PARTS}
        return replace(self, **single, steps=tuple(map(part, self.steps)), checks=tuple(map(part, self.checks)))

    def guarded(self, defence: DefenceSettings, privacy: PrivacySettings, *, driving: bool) -> Self:
        """With the defences that its privacy leaves room for."""
        if privacy.noisy:  # whatever was measured of one client would lie outside the budget
            return replace(self, weighting=Equal(), checks=(Shape(), Finite()))
        # What spoils the weighted mean may spoil the plain one too. Trimming is slow, and of no use without a test.
        trimmed = ByShares(Robust("trimmed-mean", defence)) if self.steps else self.fallback
        arm = self if defence.merge == "arm" else replace(self, merge=Robust(defence.merge, defence), fallback=trimmed)
        if privacy.secure_aggregation:
            arm = replace(arm, fallback=HalfStep())
        if not defence.enabled or self.pooled or self.merge.per_client:  # there, no client can harm another
            return arm
        arm = replace(arm, defended=True, checks=(*arm.checks, KnownDifficulty()))
        if privacy.secure_aggregation:
            return arm
        checks = (*arm.checks, Frozen(self.learner.frozen), Clipping(defence), Drift(defence))
        return replace(arm, checks=(*checks, Haste(defence)) if driving else checks, fallback=trimmed)

    @property
    def plugins(self) -> dict[str, str]:
        """The import paths of the parts that are a user's, by kind."""
        parts = (getattr(self, name) for name in _SINGLE_PARTS)
        return {part.kind: part.path for part in parts if isinstance(part, Plugin)}

    def loaded(self, imported: Mapping[str, Imported]) -> Self:
        """With the functions of those parts."""
        parts = {name: getattr(self, name) for name in _SINGLE_PARTS}
        for name, part in parts.items():
            if isinstance(part, Plugin):
                parts[name] = part.loaded(imported[part.kind])
        return replace(self, **parts)

    def server_episodes(self) -> list[EpisodeUse]:
        """Of one round, beside those of a refit."""
        return self.merge.episodes() + [use for step in self.steps for use in step.episodes()]

    @property
    def server_ops(self) -> bool:
        return bool(self.steps)

    @property
    def tests_decide(self) -> bool:
        """Whether a round's label is earned."""
        return any(isinstance(step, PassTest) and step.decides for step in self.steps)

    @property
    def finetunes(self) -> bool:
        return any(isinstance(step, FineTuning) and not step.sham for step in self.steps)

    @property
    def proximal(self) -> bool:
        return isinstance(self.learner, PpoPenalty) and self.learner.fedprox is not None

    @property
    def pooled(self) -> bool:
        """Client 0 alone trains, on every client's scenario and with all their steps."""
        return self.participation == "pooled"


ARMS = {
    "fleet": Arm("fleet", FleetPpo(), Sgda(difficulty=+1), optimiser=Momentum()),
    "fleet-fedavg": Arm("fleet-fedavg", FleetPpo(), FedAvg(), optimiser=Momentum()),
    "fleet-centralised": Arm("fleet-centralised", FleetPpo(), FedAvg(), participation="pooled"),
    "fleet-local": Arm("fleet-local", FleetPpo(), FedAvg(), merge=Separate()),
    "fleet-heads": Arm("personal-heads", FleetPpo(), Sgda(difficulty=+1), merge=Heads(), optimiser=Momentum()),
    "fleet-dswpa": Arm("dswpa", FleetPpo(), Sgda(difficulty=+1), merge=Dswpa(), optimiser=Momentum()),
    "fedavgm": Arm("fedavgm", PpoPenalty(), FedAvg(), optimiser=FedAvgM()),
    "fedadam": Arm("fedadam", PpoPenalty(), FedAvg(), optimiser=FedAdam()),
    "scaffold": Arm("scaffold", Scaffold(), FedAvg(), merge=ControlVariates()),
    "pid-lagrangian": Arm("pid-lagrangian", PidLagrangian(), FedAvg()),
    "E1": Arm("fedavg-ppo", PpoPenalty(), FedAvg()),
    "E2": Arm("fedavg-lag", LppoLag(), FedAvg()),
    "E1p": Arm("fedavg-ppo-ops", PpoPenalty(), FedAvg(), SERVER_OPS),
    "E2p": Arm("fedavg-lag-ops", LppoLag(), FedAvg(), SERVER_OPS),
    "E3": Arm("fedprox", PpoPenalty(fedprox=FedProxSettings()), FedAvg()),
    "E4": Arm("fednova", PpoPenalty(), FedAvg(), merge=FedNova()),
    "E5": Arm("sgda-ppo", PpoPenalty(), Sgda(), SERVER_OPS),
    "E6": Arm("sgda-lag", LppoLag(), Sgda(), SERVER_OPS),
    "E7": Arm("no-finetune", LppoLag(), Sgda(), (PassTest(), FineTuning(sham=True))),
    "E8": Arm("no-gate", LppoLag(), Sgda(gated=False), SERVER_OPS),
    "E9p-N": Arm("no-difficulty", LppoLag(), Sgda(score="absolute"), SERVER_OPS),
    "E9p-P": Arm("penalise-difficulty", LppoLag(), Sgda(score="absolute", difficulty=-1), SERVER_OPS),
    "E9p-I": Arm("favour-difficulty", LppoLag(), Sgda(score="absolute", difficulty=+1), SERVER_OPS),
    "E10": Arm("success-only", LppoLag(), Sgda(gated=False, score="success"), SERVER_OPS),
    "E11": Arm("no-acceptance", LppoLag(), Sgda(), (PassTest(decides=False), FineTuning(decides=False))),
    "E12": Arm("distilled", LppoLag(), Sgda(), SERVER_OPS, merge=Distillation()),
    "E13": Arm("half-present", LppoLag(), Sgda(), SERVER_OPS, participation="random-half"),
    "R1": Arm("local-only", PpoPenalty(), FedAvg(), merge=Separate()),
    "R2": Arm("centralised", PpoPenalty(), FedAvg(), participation="pooled"),
    "R4": Arm("select-nearest", PpoPenalty(), FedAvg(), SERVER_OPS, participation="nearest-half"),
    "R4-random": Arm("select-random", PpoPenalty(), FedAvg(), SERVER_OPS, participation="rotating-half"),
}
_OTHER_IDS = {"e9p-r": "e6"}
# For each key of [arms.NAME]: the built-in parts by name, and the part that calls a user's function.
_CHOICES: dict[str, tuple[dict[str, Any], type[Plugin]]] = {
    "rule": ({"sgda": Sgda(), "fedavg": FedAvg()}, OwnRule),
    "learner": (
        {"lppo-lag": LppoLag(), "ppo-penalty": PpoPenalty(), "fleet": FleetPpo(), "pid-lagrangian": PidLagrangian()},
        OwnLearner,
    ),
    "merge": ({"mean": Mean(), "heads": Heads(), "dswpa": Dswpa()}, OwnMerge),
    "optimiser": (
        {"none": FullStep(), "momentum": Momentum(), "fedavgm": FedAvgM(), "fedadam": FedAdam()},
        OwnOptimiser,
    ),
}


class OwnArm(Settings):
    rule: str = key("sgda", "The weighting rule")
    learner: str = key("lppo-lag", "The clients' learner")
    server_ops: bool = key(True, "Whether the server tests and fine-tunes")
    merge: str = key("mean", "How the uploads become one model")
    optimiser: str = key("none", "The server's optimiser")

    @field_validator(*_CHOICES)
    @classmethod
    def _known_or_importable(cls, name: str, info: ValidationInfo) -> str:
        built_in = _CHOICES[str(info.field_name)][0]
        if name not in built_in and not is_import_path(name):
            raise ValueError(f"must be {', '.join(built_in)}, or have the form module:function")
        return name

    def arm(self, name: str) -> Arm:
        parts: dict[str, Any] = {}
        for kind, (built_in, plugin) in _CHOICES.items():
            choice = getattr(self, kind)
            parts[kind] = built_in[choice] if choice in built_in else plugin(choice)
        steps = SERVER_OPS if self.server_ops else ()
        return Arm(name, parts["learner"], parts["rule"], steps, parts["merge"], parts["optimiser"])


def is_reserved(name: str) -> bool:
    """Whether it has the form of the method's ids. An alias is not reserved: a user's arm of that name wins."""
    return re.fullmatch(r"(?i)[ER]\d+p?(-.*)?", name) is not None


def arm_id(name: str, own: Mapping[str, object]) -> str:
    """The stable id of an arm, from its id in any letter case, with p or a prime, or from its alias."""
    if name in own:
        return name
    spelt = re.sub("['\N{PRIME}\N{RIGHT SINGLE QUOTATION MARK}]", "p", name.strip().lower())
    spelt = _OTHER_IDS.get(spelt, spelt)
    for id_, arm in ARMS.items():
        if spelt in (id_.lower(), arm.alias):
            return id_
    raise _unknown_arm(name, own)


def _unknown_arm(name: str, own: Mapping[str, object]) -> InputError:
    """It guesses only at a name that is close, since the nearest of so many is seldom the one that was meant."""
    typed, hint = name[:200].lower(), ""
    names = {each.lower(): each for each in (*ARMS, *(arm.alias for arm in ARMS.values()), *own)}
    if rule := next((rule for rule in get_args(RobustRule) if len(typed) > 2 and typed in rule), None):
        hint = f"; that is a robust merge, which is set with defence.merge = {rule!r}"
    elif close := get_close_matches(typed, names, n=1):
        hint = f"; did you mean {names[close[0]]!r}?"
    listed = [id_ if id_ == arm.alias else f"{id_} ({arm.alias})" for id_, arm in ARMS.items()]
    return InputError(
        f"unknown arm {name!r}{hint}{'.' * (not hint.endswith('?'))} Choices: {', '.join([*listed, *own])}."
    )
