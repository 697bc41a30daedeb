"""Federating a task of one's own, through the commands and the services."""

import csv
import json
import os
import shutil
import tomllib
from pathlib import Path

import pytest

from fleetgate.store.embedded import EmbeddedStore
from support.audit import tamper
from support.dashboard import Dashboard, chromium, settled, visiting
from support.processes import fleetgate, fleetgate_executable, fleetgate_json, settings
from support.servers import ROOT
from support.services import Deployment

SMALL = ["hidden=8", "rounds=2", "iterations=1", "ppo.rollout_steps=128", "ppo.epochs=2", "finetune.gradient_steps=2"]
GENERIC = settings("task=corridor:GENERIC", "arm=E6", *SMALL)
HERE = ["--transport=inprocess", "--workers=1"]


def beside_the_task(folder):
    shutil.copy(Path(__file__).with_name("corridor.py"), folder)
    return folder


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return beside_the_task(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="module")
def summary(home):
    return fleetgate_json("run", *GENERIC, "--out=runs/generic", "--workers=1", cwd=home)


@pytest.fixture
def run(home, summary):
    return home / "runs/generic"


def test_its_resolved_config_repeats_the_run_in_one_process(home, run, summary):
    assert (summary["status"], summary["clients"], summary["audit"]["ok"]) == ("completed", 3, True)
    assert summary["model_sha256"] != summary["initial_model_sha256"]
    again = fleetgate_json("run", run / "resolved_config.toml", *HERE, "--out=again", cwd=home)
    assert (again["run_id"], again["model_sha256"]) == (summary["run_id"], summary["model_sha256"])


def test_the_gate_and_the_score_use_the_cost_rate_and_nothing_calls_it_a_collision(run, tmp_path):
    tables = ["--clients=c.csv", "--rounds=r.csv", "--episodes=e.csv", "--onnx=p.onnx"]
    asked = [
        ["export", *tables],
        ["show"],
        ["audit"],
        ["explain", "--round=1", "--client=2"],
        ["replay", "--list"],
        ["evaluate", "--suite=steep"],
    ]
    done = [fleetgate(command, run, *rest, cwd=tmp_path) for command, *rest in asked]
    assert [each.returncode for each in done] == [0] * 6
    assert "succeeded, with a cost" in done[-2].stdout
    files = [*tmp_path.glob("*.[cm]*[vd]"), *run.glob("*.toml"), *run.glob("*.json")]
    assert "collision" not in "".join([*(each.stdout for each in done), *(file.read_text() for file in files)]).lower()
    assert "V_prox" not in done[-1].stdout

    rows = list(csv.DictReader((tmp_path / "c.csv").open()))
    assert any(int(row["successes"]) + int(row["cost_episodes"]) > 25 for row in rows)
    for row in rows:
        assert (float(row["cr"]), row["v"]) == (int(row["cost_episodes"]) / 25, "")
        assert float(row["score"]) == pytest.approx(float(row["ema_s"]) - float(row["ema_c"]))


@pytest.mark.long
def test_the_dashboard_shows_it_without_its_code_and_without_collisions(run, tmp_path):
    shutil.copytree(run, tmp_path / "runs/generic")
    pages = {
        "": "Cost cap",
        "/rounds/0": "Episodes with a cost (CR), upper bound",
        "/rounds/0/clients/2": "Episodes with a cost",
    }
    pages |= {"/rounds/0/episodes": "succeeded, with a cost", "/rounds/0/episodes/0": "has no road"}
    with Dashboard(tmp_path / "log", "runs") as dashboard, chromium() as browser, visiting(browser, dashboard) as page:
        for path, words in pages.items():
            page.goto(f"/runs/generic{path}")
            text = settled(page).inner_text("main")
            assert words in text
            assert not any(word in text.lower() for word in ("colli", "proximity", "undefined", "could not be"))


def test_the_audit_finds_a_changed_cost_count(run, tmp_path):
    store = EmbeddedStore(shutil.copytree(run, tmp_path / "run"))
    tamper(store, 1, lambda record: record["clients"][2].update(cost_episodes=0))
    done = fleetgate("audit", store.folder)
    assert (done.returncode, "cost_episodes = 0" in done.stdout) == (1, True)


def test_a_task_with_the_split_has_v_and_runs_the_distilling_arm(home):
    keys = settings("task=corridor:SPLIT", "arm=E12", "distill.episodes=1", *SMALL)
    assert fleetgate_json("run", *keys, *HERE, "--out=split", cwd=home)["audit"]["ok"]
    row = EmbeddedStore(home / "split").rounds()[0].clients[2]
    assert min(row["collisions"], row["violations"]) > 0


@pytest.mark.long
def test_a_claim_that_the_evaluator_cannot_play_goes_unchecked(home):
    keys = settings("task=corridor:SITE_ONLY", "arm=E6", "defence.checked_clients=3", *SMALL)
    shown = json.loads(fleetgate_executable("run", *keys, "--out=runs/site-only", "--json", cwd=home).stdout)
    assert (shown["status"], shown["suspects"], shown["audit"]["ok"]) == ("completed", [], True)
    rows = EmbeddedStore(home / "runs/site-only").rounds()[0].clients
    assert ["misreported" in row for row in rows] == [False, True, False]


def test_a_model_file_never_makes_a_command_import_its_task(home, run):
    assert fleetgate("export", run, "--model=m.safetensors", cwd=home).returncode == 0
    assert "as it is now" not in fleetgate("evaluate", run, "--suite=none", cwd=home).stderr
    assert "name it with --set task=" in fleetgate("evaluate", "m.safetensors", cwd=home).stderr
    card = fleetgate_json("evaluate", "m.safetensors", "--set=task=corridor:GENERIC", "--against", run, cwd=home)
    assert (card["episodes"], card["change"]["cr"], "v" in card) == (30, 0, False)


def test_an_edited_task_cannot_resume_a_run_or_fill_its_card(tmp_path):
    source = beside_the_task(tmp_path) / "corridor.py"
    fails_after_the_trial = "assert not sys.argv[0].endswith('worker.py') or os.environ['GO']"
    original = source.read_text().replace("self.left -= 1", f"self.left -= 1; {fails_after_the_trial}")
    source.write_text(original := f"import os, sys\n{original}")
    failed = fleetgate("run", *GENERIC, *HERE, "--out=run", cwd=tmp_path)
    assert (failed.returncode, "KeyError('GO')" in failed.stderr) == (1, True)
    source.write_text(original.replace("2.0 *", "3.0 *"))
    assert "differs from the run's in its source" in fleetgate("resume", tmp_path / "run", *HERE).stderr
    assert "differs from the run's" in fleetgate("export", "run", "--onnx=p.onnx", "--measure=ft", cwd=tmp_path).stderr
    assert "as it is now" in fleetgate("evaluate", "run", "--suite=ft", "--workers=1", cwd=tmp_path).stderr
    source.write_text(original, newline="\r\n")
    assert fleetgate_json("resume", tmp_path / "run", *HERE, env=os.environ | {"GO": "1"})["status"] == "completed"


def test_a_site_loads_only_a_task_that_its_operator_allows(home, summary, tmp_path):
    allowed = {"FLEETGATE_TASKS": "other:TASK, corridor:GENERIC", "FLEETGATE_TASK_PATH": str(home)}
    with Deployment(tmp_path) as up:
        up.evaluator.env |= allowed
        site = up.site("0-2")
        for service in (up.evaluator, up.aggregator, site):
            service.start()
        refused = fleetgate("submit", *GENERIC, "--wait", "--json", *up.operator_flags, cwd=home)
        assert "set FLEETGATE_TASKS=corridor:GENERIC" in json.loads(refused.stdout)["reason"]
        site.kill()
        site.env |= allowed
        site.start()
        assert fleetgate_json("resume", summary["run_id"], "--wait", *up.operator_flags)["status"] == "completed"
    (folder,) = tmp_path.rglob(summary["run_id"] + "/run.sqlite")
    assert EmbeddedStore(folder.parent).summaries()[-1]["model_sha256"] == summary["model_sha256"]


def test_an_installed_task_is_found_by_its_entry_point(home, tmp_path):
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[fleetgate.tasks]\nhallway = corridor:SPLIT\n")
    done = fleetgate("config", "--set=task=hallway", env=os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{home}"})
    assert tomllib.loads(done.stdout)["clients"] == 3


@pytest.mark.long
def test_the_example_learns_gymnasiums_frozen_lake(tmp_path):
    keys = settings("rounds=2", "iterations=3", "scoring.episodes=4")
    fleetgate_json("run", ROOT / "examples/frozen_lake.toml", *keys, *HERE, "--out", tmp_path)
    card = fleetgate_json("evaluate", tmp_path, "--against=initial", "--workers=1")
    assert card["change"]["intervals_95"]["sr"][0] > 0.3
