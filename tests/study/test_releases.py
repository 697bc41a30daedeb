"""A plan that turns the release test on."""

from fleetgate.study.evidence import Evidence
from fleetgate.study.report.measures import Outcomes
from fleetgate.study.report.outcomes import validation
from support.study import JUMP_PLAN, finished_study


def test_the_report_gives_the_release_beside_the_working_model(tmp_path, executor):
    keys = {"run.release": {"enabled": True, "max_episodes": 6}, "run.ppo.learning_rate": 0.03}
    evidence = Evidence(finished_study(tmp_path, executor, keys, JUMP_PLAN | {"arms": {"E1": {}, "E2": {}}}))
    outcomes = Outcomes(evidence)
    (releases,) = (section for section in validation(evidence, outcomes) if section.name == "releases")
    assert [row[:2] for row in releases.blocks[1].rows] == [
        [suite, arm] for suite in ("Validation", "Validation, by the release") for arm in ("E1", "E2")
    ]
    # Six episodes release nothing, so both arms hand out the same start.
    working, released = (
        [outcomes.of(arm, suite)[0].values for arm in ("E1", "E2")] for suite in ("validation", "validation-release")
    )
    assert released[0] == released[1] != working[0]
