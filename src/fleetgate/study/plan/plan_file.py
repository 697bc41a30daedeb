"""Starting a study, and reading its plan with every check that needs no simulator."""

import itertools
import re
from pathlib import Path

from fleetgate.core import approval
from fleetgate.core.errors import InputError, unknown
from fleetgate.core.files import read_bytes, read_text, read_toml, user_path, write_atomic
from fleetgate.core.settings import validated
from fleetgate.federation.config import MODEL_NAMES, RunConfig
from fleetgate.sim.own.outline import BUILTIN_TASKS
from fleetgate.sim.own.trial import outline
from fleetgate.stats.plan import AnalysisPlan
from fleetgate.study import journal
from fleetgate.study.folder import MARKER, PLAN, Study, encode
from fleetgate.study.plan.configs import arm_config, define
from fleetgate.study.plan.pilot_record import planned_stages, stage_seeds
from fleetgate.study.plan.settings import OUTLINE, StudyPlan
from fleetgate.study.plan.suites import sealed_suites
from fleetgate.study.plan.user_code import rule_files

SHIPPED = Path(__file__).with_name("shipped")
_MAX_BYTES = 2**30
_MAX_RUNS = 5000


def parse_plan(path: Path) -> StudyPlan:
    plan = validated(StudyPlan, read_toml(path, "plan"), f"plan {path}")
    if OUTLINE in plan.run:
        raise InputError(f"bad plan {path}: run.{OUTLINE} is no key; name a task of your own with run.task")
    return plan


def _with_its_task(plan: StudyPlan, folder: Path) -> StudyPlan:
    """A user's task is imported and tried out, if they have run its source or have approved the folder."""
    if not isinstance(task := plan.run.get("task", "driving"), str) or task in BUILTIN_TASKS:
        return plan
    approval.request(task, [folder])
    try:
        found = outline(task).model_dump(mode="json", exclude_defaults=True)
    except approval.NotApprovedError:
        raise InputError(
            f"you have not run the task {task} as it is now. Read it: `fleetgate study run` and `amend` import it"
        ) from None
    return plan.model_copy(update={"run": plan.run | {OUTLINE: found}})


def _source(name: str) -> Path:
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.toml"))}
    if name in shipped:
        return shipped[name]
    if re.fullmatch(r"\w+", name) and not Path(name).exists():
        raise unknown("plan", name, shipped)
    return user_path(name)


def _files_named(folder: Path, configs: list[RunConfig]) -> set[Path]:
    """The files that a plan may name by relative paths: theta_0, and the modules of its task and parts."""
    named = {user_path(config.initial_model) for config in configs if config.initial_model not in MODEL_NAMES}
    named |= {Path(name) for config in configs for name in rule_files(folder, config)}
    if outside := [path for path in named if ".." in path.parts and not path.is_absolute()]:
        raise InputError(f"the plan names {outside[0]}: put that file beside the plan, or give its absolute path")
    return {path for path in named if not path.is_absolute()}


def init_study(folder: Path, source: str) -> Study:
    """From a shipped plan's name, or a plan file."""
    if (folder / MARKER).exists():
        raise InputError(f"{folder} already holds a study; see `fleetgate study status {folder}`")
    path = _source(source)
    plan, target = parse_plan(path), folder / PLAN
    if isinstance(task := plan.run.get("task"), str) and task not in BUILTIN_TASKS:
        approval.approve(task, [path.parent])
    plan = _with_its_task(plan, path.parent)
    copies = {target: read_text(path, "plan", _MAX_BYTES).encode()}
    for name in _files_named(path.parent, [arm_config(plan, label, 0, {}) for label in plan.arms]):
        if (path.parent / name).is_file():
            copies[folder / name] = read_bytes(path.parent / name, "file", _MAX_BYTES)
    if target.exists() and target.samefile(path):
        copies = {}
    for copy, data in copies.items():
        if copy.exists() and read_bytes(copy, "file", _MAX_BYTES) != data:
            hint = f"; to use it, pass --plan {target}" if copy == target else ""
            raise InputError(f"{copy} already exists, and would be overwritten{hint}")
    for copy, data in copies.items():
        write_atomic(copy, data)
    write_atomic(folder / MARKER, encode({"created": journal.now()}))
    study = Study(folder)
    journal.record(study, "init", f"Started from the plan {path.name}")
    return study


def stated_plan(study: Study) -> StudyPlan:
    """No code is imported, so a plan with a task of the user's cannot be made into configs."""
    return parse_plan(study.folder / PLAN)


def playable_plan(study: Study) -> StudyPlan:
    return _with_its_task(stated_plan(study), study.folder)


def checked_plan(study: Study) -> StudyPlan:
    """With its seeds, arms and claims checked. `read_plan` checks its pilots too."""
    plan = playable_plan(study)
    if overlap := _overlap(plan):
        raise journal.refusal(study, f"{overlap}. No seed may serve twice: give each stage seeds of its own")
    configs = {label: arm_config(plan, label, plan.seeds[0], {}) for label in plan.arms}
    _check_arms(plan, configs)
    _check_analysis(plan, configs)
    return plan


def check_runs(study: Study, plan: StudyPlan) -> None:
    """That theta_0 and the rules load, before hours go into pilots."""
    for label in plan.arms:
        define(study, arm_config(plan, label, plan.seeds[0], {}))


def _overlap(plan: StudyPlan) -> str | None:
    lists = {"seeds": plan.seeds} | {f"pilots.{n}": stage_seeds(plan, n) for n in planned_stages(plan)}
    first: dict[int, str] = {}
    for where, seeds in lists.items():
        for seed in seeds:
            if seed in first:
                both = f"twice in {where}" if first[seed] == where else f"in both {first[seed]} and {where}"
                return f"overlapping seeds: {seed} is {both}"
            first[seed] = where
    return None


def _check_arms(plan: StudyPlan, configs: dict[str, RunConfig]) -> None:
    if len(plan.arms) * len(plan.seeds) > _MAX_RUNS:
        raise InputError(f"arms x seeds may be at most {_MAX_RUNS:,}")
    needed = {"n": plan.n} | {f"arms.{label}.seeds": arm.seeds for label, arm in plan.arms.items()}
    if not plan.pilots.p2.skip and plan.n == "auto":
        needed["the N that P2 may pick"] = max(plan.pilots.p2.power.sizes)
    for what, count in needed.items():
        if isinstance(count, int) and count > len(plan.seeds):
            raise InputError(f"{what} is {count}, but `seeds` lists only {len(plan.seeds)}")
    for label, config in configs.items():
        # Claims go by label, so E1' or `sgda-lag` as a label would leave them untested.
        if not plan.arms[label].arm and config.arm != label:
            raise InputError(f"[arms.{label}]: label it by the arm's id, as [arms.{config.arm}]")
    for (one, config), (other, its_config) in itertools.combinations(configs.items(), 2):
        if config == its_config:
            raise InputError(f"the arms {one} and {other} would be the same runs; remove one")


def _check_analysis(plan: StudyPlan, configs: dict[str, RunConfig]) -> None:
    """The method's claims are passed over where the plan lacks their arms. The user's own must be whole."""
    protocol = AnalysisPlan()
    if plan.analysis.sds_arm not in (protocol.sds_arm, *configs):
        raise unknown("arm in analysis.sds_arm:", plan.analysis.sds_arm, configs)
    for name, claim in plan.analysis.claims.items():
        if name in plan.analysis.use or claim != protocol.claims.get(name):
            for arm in claim.contrast:
                if arm not in configs:
                    raise unknown(f"arm in claim {name}:", arm, configs)
                suites = sealed_suites(plan, arm, configs[arm], "")
                for suite in claim.suites:
                    if suite not in suites:
                        raise unknown(f"test suite in claim {name}:", suite, suites)
    for name, contrast in plan.analysis.contrasts.items():
        for arm in contrast if contrast != protocol.contrasts.get(name) else ():
            if arm not in configs:
                raise unknown(f"arm in contrast {name}:", arm, configs)
