"""PASS: is a candidate no worse than the previous model, on the same episodes?"""

import math
from dataclasses import dataclass, replace

import scipy  # which loads a subpackage at its first use; most processes need none

from fleetgate.aggregate.acceptance import Candidate, Condition, Decision, Evaluation, Label, M, Rollouts, Verdict
from fleetgate.aggregate.budget import EpisodeUse
from fleetgate.aggregate.settings import AcceptanceSettings
from fleetgate.core.arrays import Vector
from fleetgate.core.tensors import State

# Each condition, and the sign of a difference that is for the worse.
CONDITIONS = {"reward": -1, "cost": +1, "hard_cost": +1}


@dataclass(frozen=True)
class PassTest:
    """Publish the aggregate if it passes, else the average if that passes, else the previous model."""

    acceptance: AcceptanceSettings = AcceptanceSettings()
    decides: bool = True  # else the results are only recorded

    def __call__(self, decision: Decision[M], evaluation: Evaluation[M], state: State) -> Decision[M]:
        models, verdicts = decision.models, {}
        baseline = evaluation.roll_out(Candidate.PREVIOUS, models[Candidate.PREVIOUS])
        for name in (Candidate.AGGREGATE, Candidate.AVERAGE):
            if name in models:  # even an aggregate that is barred
                rollouts = evaluation.roll_out(name, models[name])
                verdicts[name] = pass_test(rollouts, baseline, evaluation.r_scale, self.acceptance)
            else:
                evaluation.sham(f"sham_{name}", decision.model)
        tested = replace(decision, verdicts=verdicts, baseline=baseline)
        if not self.decides:
            return replace(tested, label="ACCEPT", flags=[*decision.flags, "UNCONDITIONAL"])
        label, chosen = decide(verdicts.get(Candidate.AGGREGATE), verdicts[Candidate.AVERAGE], decision.collapsed)
        return replace(tested, label=label, published=chosen)

    def episodes(self) -> list[EpisodeUse]:
        return [EpisodeUse("accept", self.acceptance.n_eval, in_all=True)] * 3  # previous, aggregate and average


def paired_condition(differences: Vector, margin: float, confidence: float, worse: int) -> Condition:
    """Does the one-sided Student t bound, mean + worse t se, stay within worse x margin?"""
    episodes = len(differences)
    mean, se = float(differences.mean()), float(differences.std(ddof=1)) / math.sqrt(episodes)
    bound = mean + worse * float(scipy.special.stdtrit(episodes - 1, confidence)) * se
    return Condition(episodes, mean, se, bound, worse * margin, passed=worse * bound <= margin)


def pass_test(candidate: Rollouts, previous: Rollouts, r_scale: float, settings: AcceptanceSettings) -> Verdict:
    """Of the differences: LCB(reward) >= -eps_r, UCB(C_ind) <= eps_c, and UCB(C_ind on the hard layer) <= 1.5 eps_c."""
    costs = candidate.unsafe - previous.unsafe
    tests = {
        "reward": (candidate.rewards - previous.rewards, settings.reward_margin * r_scale),
        "cost": (costs, settings.eps_c),
        "hard_cost": (costs[candidate.hard], settings.hard_factor * settings.eps_c),
    }
    return Verdict(
        {name: paired_condition(*tests[name], settings.confidence, worse) for name, worse in CONDITIONS.items()}
    )


def decide(aggregate: Verdict | None, average: Verdict, collapsed: bool) -> tuple[Label, Candidate]:
    """A FedAvg arm has no aggregate. The average is then its own candidate, and no fallback."""
    if aggregate is not None and aggregate.passed and not collapsed:
        return "ACCEPT", Candidate.AGGREGATE
    if average.passed:
        return ("ACCEPT" if aggregate is None else "FALLBACK"), Candidate.AVERAGE
    return "REVERT", Candidate.PREVIOUS
