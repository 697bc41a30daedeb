"""What the records must show in the arms that distil the uploads, or never merge them."""

import hashlib
from collections.abc import Mapping

from fleetgate.audit.episodes import Episodes
from fleetgate.audit.findings import Finding, first_difference, number
from fleetgate.audit.plan import Plan
from fleetgate.audit.replayed import Replayed
from fleetgate.store.records import learner_list, learner_name

# A seed's top six bits: two for its namespace, and four for its role.
_NAMESPACES = ("main", "pilot", "tuning", "development")
_DISTILL_ROLE, _POSITION_BITS = 8, 47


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
    if not played.expect("model", {"models": sorted(record.models)}, {"models": sorted([*names, "published"])}):
        return None
    learners = [record.models[name] for name in names]
    for client in record.summary["absent"]:
        if difference := first_difference(
            learners[client], (earlier or learners)[client], "it was absent, and had", "its model"
        ):
            played.findings.append(Finding(played.round, client, "model", difference))
            return None
    listed = dict.fromkeys(("published", "model_sha256"), hashlib.sha256(learner_list(learners)).hexdigest())
    return learners if played.expect("model", record.summary | record.models, listed, "its learners give") else None
