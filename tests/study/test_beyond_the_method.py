"""Studies over a preset, with the newer arms, faults and merges, and of a user's task."""

import shutil

import pytest

from fleetgate.core.errors import InputError
from fleetgate.federation.config_file import load_config
from fleetgate.study.archive.verify import verify_study
from fleetgate.study.evidence import Evidence
from fleetgate.study.execution.runner import StudyRunner
from fleetgate.study.plan.configs import arm_config
from fleetgate.study.plan.pilot_record import planned_stages
from fleetgate.study.plan.plan_file import stated_plan
from fleetgate.study.report.build import write_report
from fleetgate.study.steps.lock import propose_lock
from support.processes import fleetgate
from support.servers import ROOT
from support.study import finished_study, new_study

SMALL = {
    "preset": "smoke",
    "seeds": [0, 1],
    "run": {
        **{"task": "jump", "hidden": 8, "clients": 6, "rounds": 2, "scoring": {"episodes": 3}},
        **{"ppo": {"rollout_steps": 64, "epochs": 1}, "operation": {"least_wait": 0.0}},
        "fleet": {"rollout_steps": 64, "minibatch": 16, "hidden": [8], "reward_hidden": [8]},
    },
    "arms": {"fleet": {}},
    "pilots": {"p2": {"skip": True}},
    "test": {"id_episodes": 4, "ood_episodes": 2, "validation_episodes": 2},
    "analysis": {"resamples": 50},
}
LAKE = """
preset = "quick"
seeds = [0, 1]

[run]
task = "frozen_lake:TASK"
rounds = 2
iterations = 1
fleet.rollout_steps = 128
scoring.episodes = 3
release.max_episodes = 12

[arms]
fleet = {}
fleet-fedavg = {}

[pilots.p2]
seeds = [1300, 1301]
episodes = 8
power = { sizes = [2], repeats = 100, curve_repeats = 100 }

[test]
id_episodes = 4
ood_episodes = 4
validation_episodes = 2

[analysis]
use = ["safer"]
resamples = 50

[analysis.claims.safer]
family = "confirmatory"
contrast = { fleet = 1, fleet-fedavg = -1 }
parts = [{ metric = "cr", test = "lower", suite = "icy" }]
"""


def test_a_plan_over_a_preset_plays_what_run_would(tmp_path):
    plan = stated_plan(new_study(tmp_path, plan={"preset": "quick", "run": {"rounds": 40}, "arms": {"fleet": {}}}))
    ours, theirs = (
        arm_config(plan, "fleet", 3, {}),
        load_config(None, "quick", ["rounds=40", "seed=3", "namespace=main"]),
    )
    assert ours.as_dict() | {"operation": None} == theirs.as_dict() | {"operation": None}
    assert planned_stages(plan) == ["p2"]


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({"preset": "quik"}, "did you mean 'quick'"),
        ({"arms.fleet.set.task": "driving"}, "the same for every run"),
        ({"run.own_task.name": "x"}, "is no key"),
        ({"run.task": "nowhere:TASK"}, "nowhere"),
    ],
)
def test_a_bad_plan_is_refused(keys, why, tmp_path):
    with pytest.raises(InputError, match=why):
        new_study(tmp_path, keys, SMALL)


@pytest.mark.long
def test_every_newer_arm_fault_and_merge_reaches_a_report_that_verifies(executor, tmp_path):
    named = ("fleet-fedavg", "fleet-local", "fleet-centralised", "fleet-heads", "fedavgm", "fedadam", "scaffold")
    arms = {name: {} for name in (*named, "pid-lagrangian")}
    arms["masked"] = {"arm": "fleet", "set": {"privacy.secure_aggregation": True}}
    for merge in ("median", "arc-nnm"):
        arms[merge] = {"arm": "fleet", "set": {"defence.merge": merge}}
    for kind in ("nan", "silent", "lie", "alie", "bad-sensor"):
        arms[kind] = {"arm": "fleet", "set": {"faults": [{"clients": [1], "kind": kind}]}}
    study = finished_study(tmp_path, executor, plan=SMALL | {"arms": SMALL["arms"] | arms})
    evidence = Evidence(study)
    assert {row.arm for row in evidence.rows if row.suite == "id"} == {"fleet", *arms}
    assert {row.arm for row in evidence.rows if row.suite == "id-own"} == {"fleet-local", "fleet-heads"}
    # Nothing is released, so both arms would share the starting model's episodes if their releases had driven.
    own = {entry.file for entry in evidence.evaluations if (entry.suite, entry.seed) == ("id-own", 0)}
    assert len(own) == 2
    for kind in ("nan", "silent"):
        assert evidence.store(evidence.design.of(kind)[0]).summaries()[-1]["absent"] == [1]
    assert "arc-nnm" in write_report(study, tmp_path / "report").read_text()
    assert verify_study(tmp_path, lambda _: None)["ok"]


@pytest.mark.long
def test_a_task_of_ones_own_goes_from_a_plan_to_an_archive_that_needs_no_import(tmp_path, monkeypatch):
    (tmp_path / "plan.toml").write_text(LAKE)
    shutil.copy(ROOT / "examples/frozen_lake.py", tmp_path)

    def step(*arguments, code=0):
        done = fleetgate("study", *arguments, cwd=tmp_path)
        assert done.returncode == code, done.stderr
        return done.stdout + done.stderr

    step("init", "s", "--plan=plan.toml")
    for name in ("status", "run", "lock"):
        step(name, "s", "--workers=1")
    source = (copy := tmp_path / "s/frozen_lake.py").read_text()
    copy.write_text(source.replace("horizon=50", "horizon=40"))
    assert "the task frozen_lake:TASK has changed" in step("run", "s", code=2)
    copy.write_text(source)
    for name in ("run", "unseal"):
        step(name, "s", "--workers=1")
    assert "safer" in step("analyze", "s")
    step("report", "s")
    step("archive", "s")

    copy.unlink()
    (tmp_path / "frozen_lake.py").unlink()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "a stranger"))
    step("verify", "s/archive.zip")


@pytest.mark.long
def test_the_lock_compares_the_engines_on_a_trained_driver_and_not_on_a_random_start(tmp_path, executor):
    plan = {"preset": "quick", "seeds": [0], "arms": {"fleet": {}}, "pilots": {"p2": {"skip": True}}}
    study = new_study(tmp_path, {"run.driving.maps_per_stratum": 1, "cross_check.gap_episodes": 1}, plan)

    gaps = propose_lock(StudyRunner(study, executor)).gaps

    assert {(gap.model, gap.episodes) for gap in gaps} == {("pretrained", 16)}
