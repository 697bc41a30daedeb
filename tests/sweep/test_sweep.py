"""Sweeps of the jump task, and the commands that read many runs."""

import json
import shutil

import pandas as pd
import pytest
import scipy

from fleetgate.core.errors import InputError
from fleetgate.sweep import inert
from fleetgate.sweep.grid import build_grid
from fleetgate.sweep.playing import SweepFolder
from fleetgate.sweep.report import _labels
from support.federation import JUMP, create, jump_config
from support.processes import fleetgate, fleetgate_json, settings
from support.servers import ROOT

KEYS = ["--preset=smoke", *settings(*JUMP, "release.max_episodes=60"), "--episodes=25", "--workers=1"]
RATES = "--vary=ppo.learning_rate=0.0003,0.01,0.03"


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep") / "out"
    return folder, fleetgate_json("sweep", *KEYS, RATES, "--seeds=2", f"--out={folder}")


def test_each_run_is_a_row_with_the_rates_that_evaluate_gives(swept):
    folder, result = swept
    rows = result["rows"]
    assert [(row["ppo.learning_rate"], row["seed"]) for row in rows] == [
        (rate, seed) for rate in (0.0003, 0.01, 0.03) for seed in (0, 1)
    ]
    assert (result["namespace"], len({row["working_sha256"] for row in rows}), result["notes"]) == (
        "development",
        6,
        [],
    )
    run = folder / "runs" / rows[-1]["run"]
    for prefix, which in (("", []), ("working_", ["--round=2"])):
        card = fleetgate_json("evaluate", run, "--episodes=25", *which)
        assert [rows[-1][prefix + rate] for rate in ("sr", "cr", "reward")] == [card["sr"], card["cr"], card["reward"]]


def test_the_table_and_the_figure_hold_the_rows_and_their_intervals(swept):
    folder, result = swept
    table = pd.read_csv(folder / "tables/runs.csv")
    assert table["working_sr"].tolist() == pytest.approx([row["working_sr"] for row in result["rows"]])
    for cell, (_, own) in zip(result["means"], table.groupby("ppo.learning_rate"), strict=True):
        low, high = scipy.stats.ttest_1samp(own["working_sr"], 0).confidence_interval()
        assert cell["working_sr"]["interval_95"] == pytest.approx([max(low, 0), min(high, 1)])
    assert "ppo.learning_rate" in (folder / "figures/sweep.svg").read_text()


def test_a_larger_sweep_plays_only_what_is_new_and_a_lost_run_again(swept, tmp_path):
    folder, result = shutil.copytree(swept[0], tmp_path / "out"), swept[1]
    shutil.rmtree(folder / "runs" / result["rows"][2]["run"])
    done = fleetgate("sweep", *KEYS, "--vary=ppo.learning_rate=0.01", "--seeds=3", f"--out={folder}")
    assert done.returncode == 0, done.stderr
    rows = json.loads((folder / "result.json").read_text())["rows"]
    assert rows[:2] == result["rows"][2:4]
    attempts = [len(json.loads(path.read_text())["attempts"]) for path in (folder / "ledger").iterdir()]
    assert sorted(attempts) == [1] * 6 + [2]


def test_values_that_change_nothing_are_named(tmp_path):
    vary = ["--vary=defence.weight_cap=100,200", "--vary=privacy.clip=1,2"]
    result = fleetgate_json("sweep", *KEYS, *vary, "--seeds=1", f"--out={tmp_path}")
    assert len(list((tmp_path / "runs").iterdir())) == 2
    assert "privacy.clip cannot matter" in result["notes"][0]
    assert "defence.weight_cap made no difference between 100 and 200" in result["notes"][1]
    assert result["means"][0]["sr"]["interval_95"] is None


def test_it_takes_a_task_of_ones_own(tmp_path):
    small = settings("rounds=1", "iterations=1", "fleet.rollout_steps=128", "release.max_episodes=30")
    options = ["--vary=arm=fleet,fleet-fedavg", "--seeds=1", "--episodes=5", "--workers=1", f"--out={tmp_path}"]
    result = fleetgate_json("sweep", ROOT / "examples/frozen_lake.toml", *small, *options)
    assert [row["arm"] for row in result["rows"]] == ["fleet", "fleet-fedavg"]
    assert "or" not in result["rows"][0]
    assert "with a cost" in (tmp_path / "figures/sweep.svg").read_text()


@pytest.mark.parametrize(
    ("overrides", "vary", "note"),
    [
        (
            ["arm=E6"],
            "sgda.beta_max=1,5,20",
            "12 rounds, sgda.beta_max of 1, 5 and 20 takes the weights' sharpness only to 1.0, 1.88 and 5.18",
        ),
        (["arm=E1"], "sgda.beta_max=2,5", "the arm E1 does not train with it"),
        (["arm=E6"], "fedprox.mu=0.1,1", "the arm E6 does not train with it"),
        (["arm=E5"], "lagrangian.eta=0.1,1", "the arm E5 does not train with it"),
        ([], "ppo.epochs=1,2", "the arm fleet does not train with it"),
        (["arm=E6"], "curves.refit_every=20,never", "12 rounds end before any of these refits"),
        (["release.enabled=false"], "release.candidates=2,3", "nothing in [release] is turned on"),
        ([], "health.min_accept=0.1,0.2", "only what is reported"),
        ([], "sgda.beta_max=1,5,20", None),
        (["sgda.beta_min=0.2"], "sgda.beta_max=0.9,3.3,7.7", None),
        (["sgda.beta_min=3"], "sgda.beta_max=4,8", None),
        ([], "arm=fleet,E6", "The preset makes these differ too: rounds, iterations"),
        (["arm=E3"], "fedprox.mu=0.1,1", None),
        (["arm=E6"], "curves.refit_every=5,never", None),
    ],
)
def test_a_key_that_cannot_matter_is_named_before_training(overrides, vary, note):
    notes = inert.foreseen(build_grid(None, "quick", overrides, [vary], 1))
    assert [note in each for each in notes] == ([True] if note else [])


def test_a_reason_that_holds_at_one_value_of_another_key_names_it():
    (note,) = inert.foreseen(build_grid(None, "quick", [], ["arm=fleet,fleet-fedavg", "sgda.mu=1,2"], 1))
    assert note.startswith("With arm = fleet-fedavg: sgda.mu cannot matter")


def test_long_values_keep_labels_that_differ():
    paths = [f"/a/long/way/down/in/some/project/{name}/and/on/and/on/driver.safetensors" for name in ("old", "new")]
    assert _labels(paths) == ["...project/old/and/on/...", "...project/new/and/on/..."]


def test_an_earlier_run_is_reused_only_as_it_was_operated_and_a_change_of_code_is_noted(swept, tmp_path):
    folder = shutil.copytree(swept[0], tmp_path / "out")
    again = ["sweep", *KEYS, "--vary=ppo.learning_rate=0.01", "--seeds=1", f"--out={folder}"]
    assert "operation.min_clients = 'two-thirds'" in fleetgate(*again, "--set=operation.min_clients=all").stderr
    sweep, file = SweepFolder(folder), f"conditions/{swept[1]['rows'][2]['run']}.json"
    sweep.write_json(file, {"conditions": sweep.read_json(file)["conditions"] | {"CPU": "an abacus"}})
    (folder / "tables/.~lock.runs.csv#").touch()
    assert "began under other conditions: CPU was an abacus" in fleetgate_json(*again)["notes"][0]


def test_personal_models_drive_their_own_scenarios(tmp_path):
    keys = settings("task=jump", "arm=fleet-heads", "fleet.hidden=[8]", "fleet.reward_hidden=[8]")
    options = ["--suite=own", "--episodes=25"]
    (row,) = fleetgate_json("sweep", "--preset=smoke", *keys, *options, "--seeds=1", f"--out={tmp_path}")["rows"]
    card = fleetgate_json("evaluate", tmp_path / "runs" / row["run"], *options, "--round=1")
    assert len(set(card["client_models"])) == 4
    assert (row["working_sha256"], row["working_reward"]) == (card["model_sha256"], card["reward"])


def test_a_value_may_hold_commas_and_the_presets_keys_follow_each_value():
    faults = 'faults=[], [{clients = [0, 1], kind = "nan"}, {clients = [2], kind = "lie"}]'
    grid = build_grid(None, None, ["seed=7"], [faults, "rounds=10,20"], 2)
    assert [[len(cell.configs[1].faults), cell.configs[1].sgda.t_beta] for cell in grid.cells] == [
        [0, 5],
        [0, 10],
        [2, 5],
        [2, 10],
    ]
    assert (grid.seeds, grid.cells[0].configs[0].namespace) == ([7, 8], "development")


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        (["--vary=rounds"], "takes KEY=A,B,C"),
        (["--vary=rounds=1,,2"], "an empty value"),
        (["--vary=fleet.hidden=[8,8"], "an unfinished value"),
        (["--vary=sgda.mu=1,1.0"], "twice"),
        (["--vary=rounds=1", "--vary=rounds=2"], "names a key twice"),
        (["--vary=seed=1,2"], "use --seeds"),
        (["--vary=operation.min_clients=all,two-thirds"], "no part of its id"),
        (["--vary=driving.vehicle=light,heavy", "--suite=own"], "cannot be varied with it"),
        (["--vary=rounds=1,2", "--set=rounds=3"], "--set gives it one value"),
        (["--set=namespace=main"], "spends no test"),
        (["--vary=round=1,2"], "did you mean 'rounds'"),
        (["--vary=rounds=1,0"], "with rounds=0"),
        (["--vary=rounds=1,2", "--seeds=501"], "at most 1,000 runs"),
        (["--suite=modrate"], "did you mean 'moderate'"),
    ],
)
def test_a_bad_sweep_is_refused_before_anything_is_written(arguments, why, tmp_path):
    done = fleetgate("sweep", *arguments, cwd=tmp_path)
    assert (done.returncode, why in done.stderr, list(tmp_path.iterdir())) == (2, True, []), done.stderr


def test_it_keeps_out_of_a_folder_of_other_runs(tmp_path):
    create(tmp_path / "runs/mine", jump_config())
    done = fleetgate("sweep", *KEYS, f"--out={tmp_path}")
    assert (done.returncode, "is no sweep" in done.stderr) == (2, True)


def test_too_long_a_list_is_refused():
    with pytest.raises(InputError, match="characters"):
        build_grid(None, None, [], ["rounds=" + "[," * 20_000], 1)


def test_runs_lists_a_folder_with_the_settings_that_differ(swept):
    rows = fleetgate_json("runs", swept[0])
    assert list(rows[0]) == ["run", "run_id", "created", "status", "rounds_done", "rounds", "seed", "ppo.learning_rate"]
    expected = {(row["run"], row["seed"], row["ppo.learning_rate"]) for row in swept[1]["rows"]}
    assert {(row["run_id"], row["seed"], row["ppo.learning_rate"]) for row in rows} == expected
    assert fleetgate("runs", swept[0] / "runs").stdout.split("\n")[0].split()[-2:] == ["seed", "ppo.learning_rate"]
    assert "is one run" in fleetgate("runs", rows[0]["run"]).stderr


def test_export_joins_many_runs_with_the_settings_that_differ(swept, finished_run, tmp_path):
    other = finished_run(jump_config("curves.refit_every=never", "seed=9")).folder
    done = fleetgate("export", swept[0], other, other, "--rounds=r.parquet", "--episodes=e.csv", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    rounds, episodes = pd.read_parquet(tmp_path / "r.parquet"), pd.read_csv(tmp_path / "e.csv")
    assert len(rounds) == 7 * 3
    assert rounds.groupby("curves.refit_every")["seed"].unique().map(sorted).to_dict() == {"2": [0, 1], "never": [9]}
    by_run = rounds.groupby("run_id")["ppo.learning_rate"].first()
    assert all(by_run[row["run"]] == row["ppo.learning_rate"] for row in swept[1]["rows"])
    assert (set(episodes["run_seed"]), episodes["seed"].nunique() > 3) == ({0, 1, 9}, True)
    assert "take one run" in fleetgate("export", swept[0], "--model=m.safetensors", cwd=tmp_path).stderr


def test_export_passes_over_no_damaged_run(swept, tmp_path):
    folder = shutil.copytree(swept[0] / "runs", tmp_path / "many")
    (damaged := folder / swept[1]["rows"][0]["run"] / "run.sqlite").write_bytes(b"?" * 5000)
    done = fleetgate("export", folder, "--rounds=r.csv", cwd=tmp_path)
    assert (done.returncode, str(damaged) in done.stderr, (tmp_path / "r.csv").exists()) == (2, True, False)
