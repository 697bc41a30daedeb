"""Each command, as a user runs it."""

import csv
import json
import os
import pty
import shutil
import tomllib
from contextlib import suppress

import numpy as np
import pyarrow.parquet
import pytest

from fleetgate.policy.model import read_model
from fleetgate.report.wording import mark_words
from fleetgate.store.tables import encoder_for
from support.federation import JUMP
from support.forking import popen
from support.processes import FLEETGATE, fleetgate, fleetgate_json, settings

RUN = ["run", "--preset", "smoke", "--transport", "inprocess", "--workers", "1", *settings(*JUMP)]
ONE_MAP = settings("driving.maps_per_stratum=1")
CONTRACT = """run_id arm seed round client_id p n_episodes successes collisions violations sr cr v sr_lower cr_upper
v_upper d expected_sr expected_cr expected_v e_s e_c e_v ema_s ema_c ema_v c_max margin ema_margin gate lambda mu
beta_sched beta_work score log_p log_gate beta_score log_z weight d_dist d_traf d_geo d_sem d_kin d_perc d6"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def output(home):
    done = fleetgate(*RUN, "--set=acceptance.reward_margin=0.00001", cwd=home)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.fixture(scope="module")
def run(home, output):
    (folder,) = (home / "runs").iterdir()
    return folder


def test_run_prints_an_estimate_each_decision_and_advice_in_plain_lines(output, run):
    summary = fleetgate_json("show", run)
    assert "\x1b" not in output
    assert output.index("Estimate: ") < output.index("Round 0")
    for row in summary["history"]:
        assert f"Round {row['round']}   {mark_words(row['label'])}" in output
    assert summary["pass_power"]["weak"]
    assert f"0.95 needs n_eval = {summary['pass_power']['conditions']['reward']['n_eval_needed']}" in output


def test_on_a_terminal_there_is_a_live_rate_and_time_left(tmp_path):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with popen([FLEETGATE, *RUN, "--out", tmp_path], stdout=theirs, env=environment):
        os.close(theirs)
        screen = b""
        with suppress(OSError):
            while data := os.read(ours, 4096):
                screen += data
    os.close(ours)
    assert all(text in screen for text in (b"\x1b[", b" steps/s, ", b" left", b"Round 2"))


def test_help_gives_defaults_as_plain_text():
    assert " [default: train]" in fleetgate("evaluate", "--help").stdout


def test_show_takes_a_folder_or_an_id(home, run):
    summary = fleetgate_json("show", run)
    assert (summary["run_id"], summary["status"], summary["rounds_done"]) == (run.name, "completed", 3)
    assert summary["departures"]["task"] == "jump"
    assert summary["model_sha256"] in fleetgate("show", summary["run_id"], cwd=home).stdout


def test_resuming_a_completed_run_changes_nothing(run):
    before = (run / "run.sqlite").read_bytes()
    assert fleetgate_json("resume", run) == fleetgate_json("show", run)
    assert (run / "run.sqlite").read_bytes() == before


def test_the_three_formats_hold_the_same_unrounded_records(run, tmp_path):
    for suffix in ("jsonl", "csv", "parquet"):
        flags = [f"--{table}={tmp_path / table}.{suffix}" for table in ("clients", "rounds", "episodes")]
        assert fleetgate("export", run, *flags).returncode == 0
    for table, column, size in (("clients", "weight", 12), ("rounds", "entropy", 3), ("episodes", "reward", 652)):
        rows = [json.loads(line) for line in (tmp_path / f"{table}.jsonl").read_text().splitlines()]
        assert (len(rows), rows[0]["round"], rows[0]["engine"]) == (size, 0, "builtin")
        assert pyarrow.parquet.read_table(tmp_path / f"{table}.parquet").to_pylist() == rows
        with (tmp_path / f"{table}.csv").open() as file:
            assert [float(row[column]) for row in csv.DictReader(file)] == [row[column] for row in rows]
    assert (tmp_path / "clients.csv").read_text().startswith(",".join(CONTRACT.split()))


def test_a_users_text_stays_text_in_a_spreadsheet(tmp_path):
    data = encoder_for(tmp_path / "t.csv")(["name", "x"], [{"name": '=HYPERLINK("a,b")', "x": -1.5}])
    assert list(csv.reader(data.decode().splitlines()))[1] == ['\'=HYPERLINK("a,b")', "-1.5"]


def test_an_exported_model_evaluates_as_its_run_does(run, tmp_path):
    path = tmp_path / "model.safetensors"
    assert fleetgate("export", run, "--round=2", "--model", path).returncode == 0
    assert read_model(path).sha256 == fleetgate_json("show", run)["model_sha256"]
    from_run, from_file = (fleetgate_json("evaluate", *x, "--suite", "fit") for x in ([run, "--round=2"], [path]))
    assert from_run == from_file | {"round": 2}
    assert fleetgate_json("evaluate", path, "--suite", "fit", "--seed", 1)["reward"] != from_file["reward"]
    assert (from_run["episodes"], from_run["sr"] + from_run["c_ind"]) == (170, pytest.approx(1))


def test_evaluate_measures_theta_0_in_metadrive():
    card = fleetgate_json("evaluate", "initial", "--suite=mild", "--engine=metadrive", "--episodes=1", *ONE_MAP)
    assert (card["episodes"], card["engine"], len(card["scenarios"])) == (3, "metadrive", 3)
    assert card["c_ind"] == pytest.approx(card["cr"] + card["or"] + card["v_prox"])
    low, high = card["intervals_95"]["sr"]
    assert low <= card["sr"] <= high


def test_config_prints_commented_toml():
    text = fleetgate("config", "--preset", "smoke", "--set", "rounds=9").stdout
    assert (tomllib.loads(text)["rounds"], tomllib.loads(text)["sgda"]["lambda"]) == (9, 1)
    assert all("#" in line for line in text.splitlines() if " = " in line)


def test_a_pruned_run_keeps_its_records_and_final_model(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    assert fleetgate("prune", copy).stdout.startswith("Removed")
    assert len(list((copy / "blobs").iterdir())) < len(list((run / "blobs").iterdir()))
    assert fleetgate_json("show", copy) == fleetgate_json("show", run)
    assert (
        fleetgate("export", copy, "--model", tmp_path / "m.safetensors", "--episodes", tmp_path / "e.csv").returncode
        == 0
    )


@pytest.mark.long
def test_warmstart_builds_a_model_that_pulls_away(tmp_path):
    tiny = settings("hidden=16", "driving.horizon=30", "driving.maps_per_stratum=1")
    passes = ["--imitation-passes=1", "--ppo-passes=1", "--critic-passes=1", "--episodes=1", "--workers=1"]
    done = fleetgate("warmstart", "--out", tmp_path / "m.safetensors", *tiny, *passes)
    assert done.returncode == 0, done.stderr
    card = fleetgate_json(
        "evaluate", tmp_path / "m.safetensors", "--suite=ft", "--episodes=1", "--set=driving.horizon=30", *ONE_MAP
    )
    assert card["reward"] > 0.5, "it did not learn to pull away"
    assert np.exp(read_model(tmp_path / "m.safetensors").parameters["log_std"]) == pytest.approx([0.1, 0.8])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --set rouds=3", "did you mean 'rounds'"),
        ("run --preset smok", "did you mean 'smoke'"),
        ("run absent.toml", "cannot read config absent.toml"),
        ("run --preset smoke --out {run}", "already holds another run"),
        ("run --preset smoke --out {run}/seeds.json/x", "cannot write"),
        ("run --preset smoke --set initial_model={run}/seeds.json", "not in safetensors format"),
        ("run --workers 0", "--workers"),
        ("resume {run} --set rounds=9", "only operation.* keys"),
        ("show nowhere", "nowhere is not a run"),
        ("export {run}", "say what to export"),
        ("export {run} --clients a.csv --rounds b.xlsx", "must end in .jsonl, .csv or .parquet"),
        ("export {run} --model m.safetensors --round 9", "there is no round 9"),
        ("evaluate initial --suite sever", "did you mean 'severe'"),
        ("evaluate initial --engine carla", "did you mean 'metadrive'"),
        ("evaluate {run}/seeds.json", "not in safetensors format"),
        ("warmstart --out {run}/seeds.json", "already exists"),
    ],
)
def test_bad_input_exits_2_with_the_cause_and_writes_nothing(run, tmp_path, arguments, message):
    done = fleetgate(*arguments.format(run=run).split(), cwd=tmp_path)
    assert (done.returncode, done.stdout, list(tmp_path.iterdir())) == (2, "", [])
    assert message in done.stderr
    assert "Traceback" not in done.stderr
