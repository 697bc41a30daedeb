"""Runs from Python, against what the commands give for the same keys."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib
import nbformat
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nbclient import NotebookClient

import fleetgate
from fleetgate.federation.config_file import as_overrides, overridden
from fleetgate.workflow.display import RunDisplay
from support.federation import JUMP, broken_off, create, jump_config
from support.processes import fleetgate as command
from support.processes import fleetgate_json, settings
from support.servers import ROOT

matplotlib.use("agg")
KEYS = [*JUMP, "release.max_episodes=60"]
SETTINGS = overridden({}, KEYS)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return fleetgate.run(preset="smoke", settings=SETTINGS, out=tmp_path_factory.mktemp("python") / "run", workers=1)


def test_it_is_the_commands_run_with_the_exports_tables(run, tmp_path):
    shown = fleetgate_json(
        "run", "--preset=smoke", *settings(*KEYS), "--out=cli", "--transport=inprocess", cwd=tmp_path
    )
    assert (run.id, run.summary()["model_sha256"]) == (shown["run_id"], shown["model_sha256"])
    assert run.summary()["audit"]["ok"]
    tables = [f"--{name}={name}.jsonl" for name in ("rounds", "clients", "episodes")]
    assert command("export", run.folder, *tables, cwd=tmp_path).returncode == 0
    for name in ("rounds", "clients", "episodes"):
        rows = list(map(json.loads, (tmp_path / f"{name}.jsonl").read_text().splitlines()))
        pd.testing.assert_frame_equal(getattr(run, name), pd.DataFrame(rows))
    assert (len(run.rounds), len(run.clients), run.config["ppo.epochs"]) == (3, 12, 2)


def test_a_frame_is_the_callers_own(run):
    del run.rounds["label"]
    assert "label" in run.rounds


def test_its_evaluation_is_the_commands(run):
    result = run.evaluate("id", episodes=20, against="initial", round=2, workers=1)
    card = fleetgate_json("evaluate", run.folder, "--suite=id", "--episodes=20", "--against=initial", "--round=2")
    assert json.loads(json.dumps(result.summary())) == card
    assert result.rates.loc["sr"].tolist() == [
        *(card["sr"], *card["intervals_95"]["sr"], card["against"]["sr"]),
        *(card["change"]["sr"], *card["change"]["intervals_95"]["sr"]),
    ]
    assert len(result.episodes) == 2 * result.scenarios["episodes"].sum() == 2 * card["episodes"]
    assert "success" in repr(result)
    assert run.evaluate(episodes=1, against=run, workers=1).rates["change"].eq(0).all()


def test_releases_and_policies(run):
    assert run.releases()["model_sha256"].iloc[-1] == run.summary()["release"]["model_sha256"]
    assert run.policy(round=1).sha256 == run.rounds["model_sha256"][1]


def test_the_plots_draw_the_records(run):
    success = next(line for line in run.plot().lines if line.get_label() == "success")
    assert success.get_ydata().tolist() == run.rounds["clients_sr"].tolist()
    weights = np.asarray(run.plot_weights().images[0].get_array())
    assert weights[2, 1] == run.clients.query("client_id == 2 and round == 1")["weight"].item()
    matplotlib.pyplot.close("all")


def test_a_run_without_rounds_has_empty_frames_and_says_why_it_has_no_plot(tmp_path):
    run = fleetgate.open_run(create(tmp_path, jump_config()).folder)
    assert run.rounds.empty
    assert "weight" in run.clients
    for plot in (run.plot, run.plot_weights):
        with pytest.raises(fleetgate.InputError, match="no round has finished"):
            plot()


def test_a_second_call_finishes_the_run_and_another_config_is_refused(run, pool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    broken_off(tmp_path / "run", pool, jump_config(*KEYS))
    opened = fleetgate.open_run("run")
    assert len(opened.rounds) == 1
    fleetgate.run(preset="smoke", settings=SETTINGS, out="run", workers=1)
    monkeypatch.chdir("/")
    assert opened.rounds["model_sha256"].tolist() == run.rounds["model_sha256"].tolist()
    with pytest.raises(fleetgate.InputError, match="already"):
        fleetgate.run(preset="smoke", settings=SETTINGS | {"seed": 1}, out=tmp_path / "run")


def test_a_run_that_was_operated_otherwise_is_not_taken_for_this_one(run):
    with pytest.raises(fleetgate.InputError, match=r"operation\.min_clients"):
        fleetgate.run(preset="smoke", settings=SETTINGS | {"operation.min_clients": "all"}, out=run.folder)


def test_an_edit_to_a_module_that_the_task_imports_is_never_passed_over(tmp_path):
    shutil.copy(ROOT / "examples/frozen_lake.py", tmp_path / "lake_env.py")
    (tmp_path / "lake_task.py").write_text("from lake_env import TASK")
    program = """
import pathlib, fleetgate
keys = {"task": "lake_task:TASK", "rounds": 1, "clients": 1, "fleet.rollout_steps": 64}
print("id", fleetgate.run(preset="smoke", settings=keys, workers=1).id)
file = pathlib.Path("lake_env.py")
file.write_text(file.read_text().replace("(10, 0,", "(20, 0,"))
fleetgate.run(preset="smoke", settings=keys, workers=1)
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert "lake_env.py is not the file that this Python has imported" in done.stderr
    keys = settings("task=lake_task:TASK", "rounds=1", "clients=1", "fleet.rollout_steps=64")
    edited = fleetgate_json("run", "--preset=smoke", *keys, "--transport=inprocess", "--workers=1", cwd=tmp_path)
    assert f"id {edited['run_id'][:-10]}" in done.stdout
    assert edited["run_id"] not in done.stdout


def test_an_interrupt_stays_an_interrupt(tmp_path, monkeypatch):
    def interrupted(self):
        raise KeyboardInterrupt

    monkeypatch.setattr(RunDisplay, "__enter__", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fleetgate.run(preset="smoke", settings=SETTINGS, out=tmp_path)


def test_it_goes_on_from_a_run(run, tmp_path):
    child = fleetgate.run(start=run, settings={"rounds": np.int64(1)}, out=tmp_path, workers=1)
    assert child.summary()["parent"]["run_id"] == run.id


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ({"settings": {"round": 3}}, "did you mean 'rounds'"),
        ({"settings": {"rounds": None}}, "rounds cannot be None"),
        ({"settings": {"rounds": "3"}}, "valid integer"),
        ({"settings": ["rounds=3"]}, "must map config keys"),
        ({"config": {"rounds": 3}}, "as `settings`"),
        ({"preset": "quik"}, "did you mean 'quick'"),
        ({"workers": 0}, "at least 1"),
    ],
)
def test_bad_arguments_are_named_and_leave_nothing(arguments, why, tmp_path):
    with pytest.raises(fleetgate.InputError, match=why):
        fleetgate.run(**arguments, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_bad_evaluations_are_named(run):
    with pytest.raises(fleetgate.InputError, match="episodes must be"):
        run.evaluate(episodes=0)
    with pytest.raises(fleetgate.InputError, match="no such folder"):
        run.evaluate(against=Path("pretrained"))


scalars = st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False) | st.booleans() | st.text()


@given(st.recursive(scalars, lambda inner: st.lists(inner | st.fixed_dictionaries({"kind": inner}), max_size=3)))
def test_any_value_reaches_the_config_as_it_is(value):
    assert overridden({}, as_overrides({"table.key": value})) == {"table": {"key": value}}


def test_the_package_runs_as_a_module():
    done = subprocess.run([sys.executable, "-m", "fleetgate", "show", "nowhere"], capture_output=True, text=True)
    assert (done.returncode, done.stderr.startswith("error: nowhere is not a run")) == (2, True)


def test_the_example_notebook_runs(tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    book = nbformat.read(shutil.copy(ROOT / "examples/notebook.ipynb", tmp_path), as_version=4)
    (parameters,) = (cell for cell in book.cells if "parameters" in cell.metadata.get("tags", ()))
    small = {"engine": "twin", "driving.horizon": 20, "driving.maps_per_stratum": 1}
    parameters.source += f"\nPRESET, SETTINGS, EPISODES = 'smoke', {small}, 1"
    NotebookClient(book, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output.get("data", {}) for cell in book.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in data for data in outputs) == 3
    assert any("completed, 2 of 2 rounds" in data.get("text/plain", "") for data in outputs)
    training = next(cell for cell in book.cells if "fleetgate.run(" in cell.source)
    assert [output.output_type for output in training.outputs].count("display_data") == 1  # the bar, cleared
