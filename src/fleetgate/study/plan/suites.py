"""What each final model is evaluated on."""

from typing import NamedTuple

from fleetgate.core.errors import unknown
from fleetgate.federation.config import RunConfig
from fleetgate.sim.task import Suite
from fleetgate.study.plan.settings import StudyPlan

# A suite that is the ID test, but with each client's own model on its own scenario.
OWN_SCENARIOS = "id-own"
# The first episodes of the ID test, in MetaDrive.
CROSS_CHECK = "cross-check"
VALIDATION_SUITE = "validation"
# The same episodes, driven by a run's release in place of its last working model.
OF_RELEASES = "validation-release"
NEVER_SEALED = (VALIDATION_SUITE, OF_RELEASES)


def find_suite(config: RunConfig, name: str) -> Suite:
    task = config.build_task()
    suites = task.suites() | {OWN_SCENARIOS: Suite("id-test", task.clients())}
    if config.own_task:  # whose `train` is the clients' scenarios on validation seeds
        suites[VALIDATION_SUITE] = suites["train"]
    if isinstance(config.clients, list):
        suites["id"] = suites[OWN_SCENARIOS]
    if name not in suites:
        raise unknown("suite", name, suites)
    return suites[name]


class Test(NamedTuple):
    name: str  # in the tables
    suite: str
    each: int  # episodes of each scenario
    engine: str


def engine_of_tests(plan: StudyPlan, config: RunConfig) -> str:
    return config.engine if plan.test.engine == "same" else plan.test.engine


def sealed_suites(plan: StudyPlan, arm: str, config: RunConfig, sds_arm: str) -> dict[str, int]:
    """Episodes of each scenario, for the suites that the task has."""
    test, offered = plan.test, config.build_task().suites()
    wanted = {"id": test.id_episodes} | {str(level): test.ood_episodes for level in test.ood_levels}
    wanted |= {"probes": test.probe_episodes, "h3": test.h3_episodes if arm == sds_arm else 0}
    if config.own_task:
        wanted |= {name: test.ood_episodes for name, suite in offered.items() if suite.role == "ood-test"}
    suites = {name: each for name, each in wanted.items() if each and name in offered}
    merge = config.find_arm().merge
    return suites | ({OWN_SCENARIOS: test.id_episodes} if merge.per_client or merge.personal else {})


def sealed_tests(plan: StudyPlan, arm: str, config: RunConfig, sds_arm: str) -> list[Test]:
    engine, check = engine_of_tests(plan, config), plan.cross_check
    tests = [Test(suite, suite, each, engine) for suite, each in sealed_suites(plan, arm, config, sds_arm).items()]
    on_twin = config.build_task(engine).engine == "twin"
    if on_twin and arm in check.arms and config.seed in plan.seeds[: check.seeds]:
        tests.append(Test(CROSS_CHECK, "id", check.episodes, "metadrive"))
    return tests


def validation_tests(plan: StudyPlan, config: RunConfig) -> list[Test]:
    names = NEVER_SEALED if config.release.enabled else [VALIDATION_SUITE]
    return [
        Test(name, VALIDATION_SUITE, plan.test.validation_episodes, engine_of_tests(plan, config)) for name in names
    ]
