"""From the stored episodes to PASS, the label and the published model, or each client's own: steps 7 and 8."""

import hashlib
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from fleetgate.audit.episodes import Episodes
from fleetgate.audit.findings import Finding, first_difference, number
from fleetgate.audit.plan import Plan, ShapeError
from fleetgate.audit.replayed import Replayed
from fleetgate.core.arrays import Vector
from fleetgate.store.records import Row, in_release_test, learner_list, learner_name

_HARD_ABOVE = 2 / 3
_OUTCOMES = ("sr", "cr", "c_ind", "reward")
_TESTS = ("reward", "cost", "hard_cost")
_RESULTS = (*_OUTCOMES, "passed", "failed", *(f"{test}_{what}" for test in _TESTS for what in ("mean", "se", "bound")))
# Every column that a test can fill. One that no test did must be absent or null.
_EVIDENCE = (
    *_OUTCOMES,
    *(f"{name}_{what}" for name in ("prev", "agg", "avg", "ft") for what in _RESULTS),
    *(f"{test}_{what}" for test in _TESTS for what in ("margin", "episodes")),
)
# A seed's top six bits: two for its namespace, and four for its role.
_NAMESPACES = ("main", "pilot", "tuning", "development")
_DISTILL_ROLE, _POSITION_BITS = 8, 47


class Acceptance(NamedTuple):
    """What the record should say."""

    evidence: Row  # each candidate's results, and PASS
    label: str | None
    flags: list[str]
    candidates: list[str]
    published: str


def _hard_layer(plan: Plan) -> Vector:
    """1 for each accept scenario that is in it. A user's task marks its own."""
    own = plan.config.get("own_task")
    return np.array([entry["hard"] for entry in own["accept"]] if own else plan.accept.d > _HARD_ABOVE, float)


def _pass_test(plan: Plan, name: str, own: Episodes, previous: Episodes, hard: Vector, r_scale: float) -> Row:
    """LCB(reward) >= -eps_r, UCB(C_ind) <= eps_c and UCB(hard C_ind) <= 1.5 eps_c, on paired differences."""
    settings, cost = plan.config["acceptance"], own.unsafe - previous.unsafe
    conditions = (
        ("reward", own.reward - previous.reward, -1, settings["reward_margin"] * r_scale),
        ("cost", cost, +1, settings["eps_c"]),
        ("hard_cost", cost[hard > 0], +1, settings["hard_factor"] * settings["eps_c"]),
    )
    row: Row = {}
    failed = []
    for test, differences, side, margin in conditions:
        n = len(differences)
        mean = math.fsum(differences) / n
        se = math.sqrt(math.fsum((differences - mean) ** 2) / (n - 1) / n)
        bound = mean + side * float(stdtrit(n - 1, settings["confidence"])) * se
        row |= {f"{test}_episodes": n, f"{test}_margin": float(side * margin)}
        row |= {f"{name}_{test}_mean": mean, f"{name}_{test}_se": se, f"{name}_{test}_bound": bound}
        if side * bound > margin:
            failed.append(test)
    return row | {f"{name}_failed": failed, f"{name}_passed": not failed}


def _expect(plan: Plan, episodes: dict[str, Episodes], purposes: set[str]) -> None:
    purposes = purposes | ({"distill"} if plan.arm.merge == "distilled" else set())
    if (stored := {name for name in episodes if not in_release_test(name)} - {"fit"}) != purposes:
        raise ShapeError(f"it has episodes for {sorted(stored)}, where the arm plays {sorted(purposes)}")


def acceptance(plan: Plan, episodes: dict[str, Episodes], collapsed: bool, r_scale: float) -> Acceptance:
    """Raises ShapeError if the episodes are not those of a fair test."""
    candidates = ["avg"] if plan.arm.rule == "fedavg" else ["agg", "avg"]
    own = candidates[0]
    if not plan.arm.server_ops:
        _expect(plan, episodes, set())
        return Acceptance(dict.fromkeys(_EVIDENCE), None, [], ["prev", *candidates], own)

    # A sham takes the place of FedAvg's agg, and of a fine-tuned model that is not wanted or came out non-finite.
    if plan.arm.finetunes and "sham_ft" not in episodes:
        candidates.append("ft")
    driven = {"avg", *(name if name in candidates else f"sham_{name}" for name in ("agg", "ft"))}
    sample = "ft_sample" if plan.arm.finetunes else "sham_ft_sample"
    _expect(plan, episodes, {"prev", sample, *driven})
    if (sampled := len(episodes[sample].keys)) != (due := plan.config["finetune"]["episodes"]):
        raise ShapeError(f"it has {sampled} {sample} episodes, where the arm plays {due}")
    previous, each = episodes["prev"], plan.config["acceptance"]["n_eval"] // len(plan.accept.names)
    hard = _hard_layer(plan)[previous.places(plan.accept, each, "prev")]
    if unpaired := sorted(name for name in driven if episodes[name].keys != previous.keys):
        raise ShapeError(f"{unpaired[0]} did not drive the same episodes as prev")

    evidence = {f"{name}_{what}": x for name in ("prev", *candidates) for what, x in episodes[name].outcomes().items()}
    for name in candidates:
        evidence |= _pass_test(plan, name, episodes[name], previous, hard, r_scale)
    unconditional = not plan.arm.tests_decide
    if unconditional or (evidence[f"{own}_passed"] and not collapsed):
        label, chosen = "ACCEPT", own
    else:
        label, chosen = ("FALLBACK", "avg") if evidence["avg_passed"] else ("REVERT", "prev")
    applied = "ft" in candidates and (unconditional or evidence["ft_passed"])
    flag, published = ("FT_APPLIED", "ft") if applied else ("FT_ROLLBACK", chosen)
    flags = ["UNCONDITIONAL"] if unconditional else []
    if plan.arm.finetunes:
        flags.append(flag)
    evidence |= episodes[published].outcomes()
    evidence |= {name: None for name in _EVIDENCE if name not in evidence}
    return Acceptance(evidence, label, flags, ["prev", *candidates], published)


def check_distillation(plan: Plan, played: Replayed, episodes: Mapping[str, Episodes]) -> None:
    """Its states come from the distill suite and stream alone, and it never moves away from the teachers."""
    assert plan.distill
    sampled, summary = episodes["distill"], played.record.summary
    sampled.places(plan.distill, plan.config["distill"]["episodes"], "distill")
    stream = _NAMESPACES.index(plan.config["namespace"]) << 4 | _DISTILL_ROLE
    if strays := [seed for _, seed in sampled.keys if seed >> _POSITION_BITS != stream]:
        message = f"distillation sampled the seed {strays[0]}, which is not of the distill stream"
        played.findings.append(Finding(played.round, None, "episodes", message))
    elif number(after := summary["distill_kl_after"]) > number(before := summary["distill_kl_before"]):
        message = f"distillation raised the KL from {before:.6g} to {after:.6g}, and its result was kept"
        played.findings.append(Finding(played.round, None, "model", message))


def checked_learners(plan: Plan, played: Replayed, earlier: list[str] | None) -> list[str] | None:
    """The round keeps a model for each client and no other, and publishes their list. None after a finding."""
    record, names = played.record, [learner_name(client) for client in range(len(plan.clients.names))]
    kept = sorted(name for name in record.models if not in_release_test(name))
    if not played.expect("model", {"models": kept}, {"models": sorted([*names, "published"])}):
        return None
    learners = [record.models[name] for name in names]
    for client in () if record.summary.get("release_outcome") == "ROLLBACK" else record.summary["absent"]:
        if difference := first_difference(
            learners[client], (earlier or learners)[client], "it was absent, and had", "its model"
        ):
            played.findings.append(Finding(played.round, client, "model", difference))
            return None
    listed = dict.fromkeys(("published", "model_sha256"), hashlib.sha256(learner_list(learners)).hexdigest())
    return learners if played.expect("model", record.summary | record.models, listed, "its learners give") else None
