"""The stages before the lock, played in order under a plan that was hashed before the first of them."""

from fleetgate.core.files import write_atomic
from fleetgate.report.blocks import Bullets, Paragraph, Section, section
from fleetgate.study import journal
from fleetgate.study.execution.runner import StudyRunner
from fleetgate.study.folder import Study
from fleetgate.study.pilots import p0, p1, p2, tuning
from fleetgate.study.pilots.stage import Stage, StageInput
from fleetgate.study.plan.documents import pilot_plan
from fleetgate.study.plan.pilot_record import FrozenPlan, frozen_plans, outcomes, planned_stages, stage_plan
from fleetgate.study.plan.plan_file import checked_plan
from fleetgate.study.plan.settings import StudyPlan

STAGES: dict[str, Stage] = {
    "p0": Stage("P0: throughput, thresholds and disturbances", p0.describe, p0.work, p0.play),
    "p1": Stage("P1: the cap, d_safe and PASS", p1.describe, p1.work, p1.play),
    "tuning": Stage("Tuning", tuning.describe, tuning.work, tuning.play),
    "p2": Stage("P2: power and N", p2.describe, p2.work, p2.play),
}


def read_plan(study: Study) -> StudyPlan:
    """With every check that needs no simulator."""
    plan = checked_plan(study)
    for name in planned_stages(plan):
        STAGES[name].work(StageInput(plan))
    return plan


def _rules(plan: StudyPlan, name: str) -> Section:
    stage, own = STAGES[name], stage_plan(plan, name)
    if own.skip:
        return section(stage.title, Paragraph("Skipped: the plan states its values."))
    return section(stage.title, Bullets([*stage.describe(plan), f"Seeds: {journal.compact(own.seeds)}."]))


def _edition(earlier: int) -> str:
    """The ending of a file's name, after so many earlier ones."""
    return f"-{earlier + 1}" if earlier else ""


def freeze(study: Study, plan: StudyPlan) -> None:
    edition = _edition(len(frozen_plans(study)))
    text, data = f"PILOT_PLAN{edition}.md", f"pilots/plan{edition}.json"
    write_atomic(study.folder / text, pilot_plan(plan, [_rules(plan, name) for name in STAGES]).encode())
    study.write(data, FrozenPlan(plan=plan))
    journal.record(study, "pilot-plan", f"{text} has SHA-256 {study.sha256(text)}", text, data)


def play_pilots(runner: StudyRunner, plan: StudyPlan) -> None:
    study, stages = runner.study, planned_stages(plan)
    if stages and not frozen_plans(study):
        freeze(study, plan)
        runner.progress.say(journal.entries(study)[-1].text)
    done = outcomes(study)
    for name in stages:
        if name not in done:
            stage = STAGES[name]
            runner.progress.say(f"\n{stage.title}")
            given = StageInput(plan, dict(done))
            stage.work(given)  # what an earlier stage decided may rule this one out
            done[name] = outcome = stage.play(given, runner)
            earlier = sum(entry.details.get("stage") == name for entry in journal.entries(study))
            file = f"pilots/{name}{_edition(earlier)}.json"
            study.write(file, outcome)
            text = " ".join([f"{stage.title}.", *outcome.summary])
            journal.record(study, "pilot", text, file, stage=name, conditions=runner.executor.conditions())
            for line in [*outcome.summary, *(f"Flag {flag}" for flag in outcome.flags)]:
                runner.progress.say(line)
