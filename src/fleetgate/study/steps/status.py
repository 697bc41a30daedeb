"""What is done, what is next, and what the rest will take."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from fleetgate.core.approval import NotApprovedError
from fleetgate.federation.config import RunConfig
from fleetgate.report.wording import counted
from fleetgate.study import journal
from fleetgate.study.execution.attempts import read_attempts
from fleetgate.study.execution.diagnostic_episodes import diagnostic_episode_count
from fleetgate.study.execution.runner import StudyRunner
from fleetgate.study.execution.throughput import Cost, Throughput, episodes_cost, run_cost, throughput
from fleetgate.study.folder import Study, find_store
from fleetgate.study.journal import is_validated
from fleetgate.study.pilots.stage import StageInput
from fleetgate.study.pilots.stages import STAGES, read_plan
from fleetgate.study.plan.configs import define
from fleetgate.study.plan.design import Design, current_design
from fleetgate.study.plan.draft import final_runs, final_seeds
from fleetgate.study.plan.guards import unfinished
from fleetgate.study.plan.pilot_record import decided_keys, frozen_plans, outcomes, pilot_changes, planned_stages
from fleetgate.study.plan.plan_file import stated_plan
from fleetgate.study.plan.settings import StudyPlan, plan_changes
from fleetgate.study.plan.suites import Test, find_suite, sealed_tests, validation_tests

Step = Literal["amend", "run", "lock", "unseal", "report"]


class _Stage(NamedTuple):
    name: str
    state: Literal["done", "skipped", "to do"]
    runs: Sequence[tuple[RunConfig, int]] = ()  # with the round that each has reached
    episodes: Counter[str] = Counter()
    note: str = ""


def unrecorded_changes(study: Study, plan: StudyPlan) -> list[str]:
    if design := current_design(study):
        return list(plan_changes(design.plan, plan).values())
    frozen = frozen_plans(study)
    return list(pilot_changes(frozen[-1], plan).values()) if frozen else []


def next_step(study: Study) -> Step:
    plan = stated_plan(study)
    if unrecorded_changes(study, plan):
        return "amend"
    if (design := current_design(study)) is None:
        return "run" if set(planned_stages(plan)) - outcomes(study).keys() else "lock"
    if unfinished(study, design) or not is_validated(study):
        return "run"
    if not journal.files_of(study, "unseal"):
        return "unseal"
    return "report" if journal.files_of(study, "test") else "run"


def _episodes(config: RunConfig, tests: Sequence[Test]) -> Counter[str]:
    counts = Counter[str]()
    for test in tests:
        counts[test.engine] += test.each * len(find_suite(config, test.suite).scenarios)
    return counts


def _rounds_done(study: Study, config: RunConfig) -> int:
    """Of a pilot's run, whose folder is its id."""
    if not any(study.run_folder("").glob(f"{config.arm}-*-s{config.seed}-*")):
        return 0
    try:
        # The study may be someone else's, and a look at it must not run its rule.
        store = find_store(study, define(study, config, approve=False).header.run_id)
    except NotApprovedError:
        return 0
    return store.rounds_done() if store else 0


def _training(study: Study, design: Design) -> _Stage:
    due = [(slot.run_config, find_store(study, slot.run)) for slot in unfinished(study, design)]
    runs = [(config, store.rounds_done() if store else 0) for config, store in due]
    note = f"{len(design.slots) - len(due)} of {len(design.slots)} runs done"
    return _Stage("train", "to do" if due else "done", runs, note=note)


def _stages(study: Study, plan: StudyPlan, design: Design | None) -> list[_Stage]:
    pilots, stages = outcomes(study), []
    for name, stage in STAGES.items():
        if name in pilots or name not in planned_stages(plan):
            stages.append(_Stage(name, "done" if name in pilots else "skipped"))
        else:
            work = stage.work(StageInput(plan, pilots))
            runs_begun = [(config, _rounds_done(study, config)) for config in work.runs]
            left = [(config, done) for config, done in runs_begun if done < config.rounds]
            stages.append(_Stage(name, "to do", left, Counter(work.episodes), counted(len(left), "run")))
    stages.append(_Stage("lock", "done" if design else "to do"))
    if design:
        runs = [(slot.arm, slot.run_config) for slot in design.slots]
        stages.append(_training(study, design))
    else:
        seeds, condition = final_seeds(plan, pilots), ""
        if "p2" in planned_stages(plan) and "p2" not in pilots and plan.n == "auto":
            seeds = seeds[: max(plan.pilots.p2.power.sizes)]
            condition = f" if P2 picks N = {len(seeds)}"
        runs = final_runs(plan, seeds, decided_keys(pilots))
        stages.append(
            _Stage("train", "to do", [(config, 0) for _, config in runs], note=f"{len(runs)} runs{condition}")
        )
    validating = sum((_episodes(config, validation_tests(plan, config)) for _, config in runs), Counter[str]())
    validating[runs[0][1].engine] += diagnostic_episode_count([config for _, config in runs])
    testing = sum((_episodes(c, sealed_tests(plan, arm, c, plan.analysis.sds_arm)) for arm, c in runs), Counter[str]())
    for name, done, episodes in (
        ("validate", is_validated(study), validating),
        ("unseal", journal.files_of(study, "test"), testing),
    ):
        stages.append(_Stage(name, "done") if done else _Stage(name, "to do", episodes=episodes))
    return stages


def _pace(study: Study, design: Design | None, speeds: Throughput) -> float:
    """What the finished runs took, divided by their estimate. Episodes lengthen as a policy learns."""
    spent = estimated = 0.0
    for slot in design.slots if design else []:
        config, attempts = slot.run_config, read_attempts(study, slot.run)
        measured = {config.engine, config.acceptance_engine} <= speeds.engines.keys()
        if measured and attempts and attempts[-1].ending == "finished":
            spent += sum(sum(attempt.cpu_seconds.values()) for attempt in attempts)
            estimated += run_cost(speeds, config).cpu_seconds
    return spent / estimated if spent else 1.0


def study_status(runner: StudyRunner, *, measure_again: bool = False) -> dict[str, Any]:
    study, workers = runner.study, runner.executor.workers
    design = current_design(study)
    plan = design.plan if design else read_plan(study)
    stages = _stages(study, plan, design)
    configs = [config for stage in stages for config, _ in stage.runs]
    evaluating = {engine for stage in stages for engine, count in stage.episodes.items() if count}
    evaluating |= {config.acceptance_engine for config in configs}
    speeds = throughput(runner, plan, {config.engine for config in configs}, evaluating, again=measure_again)
    pace = _pace(study, design, speeds) if configs else 1.0
    rows = []
    for stage in stages:
        cost = episodes_cost(speeds, stage.episodes).plus(Cost(), *(run_cost(speeds, *run) for run in stage.runs))
        seconds = cost.cpu_seconds * pace
        row = {"stage": stage.name, "state": stage.state, "note": stage.note, "runs_left": len(stage.runs)}
        rows.append(
            row | {"cpu_hours": seconds / 3600, "days": seconds / workers / 86400, "disk_bytes": round(cost.disk_bytes)}
        )
    return {
        "title": plan.title,
        "next": next_step(study),
        "workers": workers,
        "stages": rows,
        "throughput": {engine: speed.model_dump() for engine, speed in speeds.engines.items()},
        "pace": pace,
        "flags": [flag for outcome in outcomes(study).values() for flag in outcome.flags],
        "descriptive": design.descriptive if design else {},
        "unrecorded_changes": unrecorded_changes(study, stated_plan(study)),
    }
