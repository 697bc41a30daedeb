"""From a plan and what its pilots decided, to the design that a lock would fix."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fleetgate.federation.config import RunConfig
from fleetgate.stats.plan import AnalysisPlan, Family
from fleetgate.study import journal
from fleetgate.study.folder import Study
from fleetgate.study.plan.claims import demotions
from fleetgate.study.plan.conditions import Conditions
from fleetgate.study.plan.configs import arm_config, define
from fleetgate.study.plan.design import Design, Slot
from fleetgate.study.plan.pilot_record import PilotOutcome
from fleetgate.study.plan.settings import StudyPlan
from fleetgate.study.plan.user_code import rule_files

UNTESTED_FAMILY = "descriptive"


def final_seeds(plan: StudyPlan, pilots: Mapping[str, PilotOutcome]) -> list[int]:
    powered = pilots["p2"].n if "p2" in pilots else None
    return plan.seeds[: powered if plan.n == "auto" else plan.n]


def final_runs(plan: StudyPlan, seeds: Sequence[int], decided: Mapping[str, Any]) -> list[tuple[str, RunConfig]]:
    """Seed by seed, so that a study that is under way has whole pairs."""
    return [
        (label, arm_config(plan, label, seed, decided))
        for place, seed in enumerate(seeds)
        for label, arm in plan.arms.items()
        if arm.seeds == "all" or place < arm.seeds
    ]


def inputs(study: Study, config: RunConfig) -> dict[str, str]:
    header = define(study, config).header
    parts = " and ".join(f"the {kind} {path}" for kind, path in config.find_arm().plugins.items())
    rule = {f"the source of {parts}": header.rule_sha256} if header.rule_sha256 else {}
    return {"theta_0": header.initial_model_sha256} | rule | _helpers(study, config)


def _helpers(study: Study, config: RunConfig) -> dict[str, str]:
    files, what = rule_files(study.folder, config), "file" if config.own_task else "rule's file"
    return {f"the {what} {name}": journal.sha256(data) for name, data in files.items() if len(files) > 1}


def input_changes(old: Mapping[str, Mapping[str, str]], new: Mapping[str, Mapping[str, str]]) -> list[str]:
    names = {name for arm, was in old.items() for name in was if new.get(arm, was).get(name, was[name]) != was[name]}
    return [f"{name} has changed" for name in sorted(names)]


def fixed_analysis(plan: StudyPlan, demoted: Iterable[str], slots: Sequence[Slot]) -> AnalysisPlan:
    """A claim whose arms are unequal from the start is no member of its family."""
    analysis = plan.analysis.demoted(name for name in demoted if name in plan.analysis.claims)
    unequal = [name for name in demotions(analysis, slots) if name in analysis.claims]
    moved = {name: analysis.claims[name].model_copy(update={"family": UNTESTED_FAMILY}) for name in unequal}
    families = {UNTESTED_FAMILY: Family(correction="holm", level=0.05)} if moved else {}
    return analysis.model_copy(update={"claims": analysis.claims | moved, "families": analysis.families | families})


def draft_design(
    study: Study,
    plan: StudyPlan,
    pilots: Mapping[str, PilotOutcome],
    decided: Mapping[str, Any],
    conditions: Conditions,
) -> Design:
    seeds, slots, by_arm, helpers = final_seeds(plan, pilots), [], {}, {}
    for label, config in final_runs(plan, seeds, decided):
        if label not in by_arm:
            by_arm[label], hashes = inputs(study, config), _helpers(study, config)
            helpers[label] = journal.sha256(journal.compact(hashes).encode()) if hashes else ""
        about: dict[str, Any] = {
            "config": config.as_dict(),
            "theta_0": by_arm[label]["theta_0"],
            "helpers": helpers[label],
        }
        run = define(study, config).header.run_id
        slots.append(Slot(arm=label, seed=config.seed, run=run, conditions=conditions, **about))
    analysis = fixed_analysis(plan, pilots["p2"].demoted if "p2" in pilots else [], slots)
    return Design(
        plan=plan,
        decided=dict(decided),
        seeds=seeds,
        flags=list(dict.fromkeys(flag for outcome in pilots.values() for flag in outcome.flags)),
        conditions=conditions,
        inputs=by_arm,
        slots=slots,
        analysis=analysis,
        descriptive=demotions(analysis, slots),
    )
