"""Starting a study, and what its plan may say."""

import pytest

from fleetgate.core.errors import InputError, StorageError
from fleetgate.study.folder import Study
from fleetgate.study.pilots.stages import read_plan
from fleetgate.study.plan.departures import departures
from fleetgate.study.plan.design import current_design
from fleetgate.study.plan.draft import final_runs
from fleetgate.study.plan.plan_file import init_study
from support.study import new_study


def test_the_protocols_plan_has_the_protocols_runs(tmp_path):
    plan = read_plan(init_study(tmp_path, "protocol"))
    sizes = {}
    for label, config in final_runs(plan, plan.seeds[:10], {}):
        assert (config.engine, config.rounds, config.iterations) == ("metadrive", 100, 25)
        assert not config.operation.own_scenarios
        sizes[label] = (config.client_count, config.seed + 1)
    assert sizes == {
        **dict.fromkeys(["E1", "E1p", "E2p", "E5", "E6", "E8", "E9p-N", "R1", "R2"], (16, 10)),
        **dict.fromkeys(["E2", "E13"], (16, 5)),
        **dict.fromkeys(["E3", "E4"], (8, 3)),
        **dict.fromkeys(["E6-K8", "E9p-N-K8", "E9p-P", "E9p-I", "E10", "E11"], (8, 5)),
    }
    assert plan.pilots.p1.amended_ladder == [384, 768, 1536]


def test_skipped_pilots_and_a_small_scale_are_departures(study_at):
    found = departures(current_design(study_at("locked")))
    assert {"T is 2, not 100", "N = 2 was stated, and rests on no power analysis"} <= set(found)
    assert "test.id_episodes is 10, not 50" in found


def claim(arm="E6", suite="id"):
    parts = [{"metric": "sr", "test": "higher", "suite": suite}]
    return {"analysis.claims.mine": {"family": "confirmatory", "contrast": {arm: 1, "E1p": -1}, "parts": parts}}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"sedes": [1]}, "did you mean 'seeds'"),
        ({"run.ronuds": 3}, "did you mean 'rounds'"),
        ({"run.seed": 3}, "the study sets it"),
        ({"arms.E6.set.operation.min_clients": 1}, "the same for every run"),
        ({"arms.E6.set.operation.telemetry": False}, "telemetry cannot be off"),
        ({"pilots.p1.set": {"operation.telemetry": False}}, "pilots.p1.set.operation.telemetry cannot be off"),
        ({"arms.E66": {}}, r"\[arms.E66\].*did you mean 'E6'"),
        ({"arms.no-gate": {}}, r"as \[arms.E8\]"),
        ({"arms.again": {"arm": "E6"}}, "E6 and again would be the same runs"),
        ({"arms.E5.seeds": 3}, "arms.E5.seeds is 3, but `seeds` lists only 2"),
        ({"pilots.p2.skip": False}, "the N that P2 may pick is 20"),
        ({"cross_check.arms": ["E8"]}, "not under"),
        (claim(arm="E8"), "unknown arm in claim mine"),
        (claim(suite="validation"), "unknown test suite in claim mine"),
    ],
)
def test_a_bad_plan_is_refused_by_name(tmp_path, keys, words):
    with pytest.raises(InputError, match=words):
        read_plan(new_study(tmp_path, keys))


def test_init_overwrites_nothing_and_brings_the_plans_rule(tmp_path):
    (source := tmp_path / "mine.toml").write_text('[run.arms.mine]\nrule = "weights:even"\n[arms.mine]\n')
    (tmp_path / "weights.py").write_text("def even(clients, state): ...\n")
    study = init_study(tmp_path / "study", str(source))
    assert study.read_bytes("weights.py") == (tmp_path / "weights.py").read_bytes()
    with pytest.raises(InputError, match="already holds a study"):
        init_study(study.folder, "small")
    (tmp_path / "plan.toml").write_text("# precious")
    with pytest.raises(InputError, match="would be overwritten"):
        init_study(tmp_path, "small")
    with pytest.raises(InputError, match="did you mean 'small'"):
        init_study(tmp_path / "other", "smal")


def test_a_later_format_or_a_second_process_is_refused(tmp_path):
    study = new_study(tmp_path)
    with study.exclusive_use(), pytest.raises(InputError, match="in use by another process"), study.exclusive_use():
        pass
    (tmp_path / "study.json").write_text('{"format_version": 3}')
    with pytest.raises(StorageError, match="upgrade"):
        Study(tmp_path)
