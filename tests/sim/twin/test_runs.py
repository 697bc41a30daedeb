"""Whole federations on the twin, through the real command."""

import psutil
import pytest

from fleetgate.audit.counterfactuals import client_table
from fleetgate.federation import jobs
from fleetgate.federation.config_file import load_config, to_toml
from fleetgate.federation.presets import PRESETS
from fleetgate.sim.episode import EpisodeKey
from fleetgate.store.embedded import EmbeddedStore
from fleetgate.store.tables import episode_table, round_table
from support.federation import without_timing
from support.processes import all_gone, fleetgate, fleetgate_json, reaches, settings, started

# The wide margins make every round publish a new model, so that the hash depends on all of the work.
RUN = [
    *("run", "--preset", "quick", "--set", "arm=E6"),
    *settings("clients=3", "rounds=3", "iterations=2", "scoring.episodes=4", "driving.maps_per_stratum=1"),
    *settings("acceptance.reward_margin=100", "acceptance.eps_c=1", "acceptance.hard_factor=10"),
    *settings("release.max_episodes=6", "acceptance.n_eval=144"),  # which is still several jobs
]


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    summary = fleetgate_json(*RUN, "--out", folder, "--transport", "inprocess", "--workers", 1)
    assert len({summary["initial_model_sha256"], *(row["model_sha256"] for row in summary["history"])}) == 4
    assert (summary["status"], summary["engine"], summary["pass_power"]["n_eval"]) == ("completed", "twin", 144)
    return EmbeddedStore(folder)


def test_grpc_with_a_kill_and_other_workers_gives_the_same_records_without_metadrive(tmp_path, reference):
    with started(*RUN, "--out", tmp_path, "--workers", 2, "--sites", 2) as run:
        assert reaches(tmp_path, 1, "testing agg")
        family = run.children(recursive=True)
        loaded = " ".join(region.path for child in family for region in child.memory_maps()) if psutil.LINUX else ""
        run.kill()
    assert all_gone(family)
    assert "panda3d" not in loaded
    assert "libtorch" not in loaded
    assert fleetgate_json("show", tmp_path)["status"] == "interrupted"
    fleetgate_json("resume", tmp_path, "--workers", 2)
    assert without_timing(EmbeddedStore(tmp_path)) == without_timing(reference)


def test_acceptance_can_be_set_apart_and_every_record_names_its_engine(tmp_path):
    apart = settings("accept_engine=metadrive", "rounds=1", "acceptance.n_eval=6", "driving.horizon=30", "iterations=1")
    done = fleetgate(*RUN, *apart, "--out", tmp_path, "--workers", 1)
    assert "engine twin (acceptance in metadrive)" in done.stdout
    store = EmbeddedStore(tmp_path)
    assert [(row["engine"], row["accept_engine"]) for row in round_table(store)[1]] == [("twin", "metadrive")]
    assert {row["engine"] for row in client_table(store)[1]} == {"twin"}
    episodes = episode_table(store)[1]
    tests = ("prev", "agg", "avg", "ft", "candidate", "release_0")
    engines = {"fit": "twin", "ft_sample": "twin"} | dict.fromkeys(tests, "metadrive")
    assert {(row["purpose"], row["engine"]) for row in episodes} == set(engines.items())

    # The records must name the engine that really ran: replay one of prev's episodes in each.
    row = next(row for row in episodes if row["purpose"] == "prev")
    config, key = load_config(tmp_path / "resolved_config.toml"), EpisodeKey(row["scenario"], row["seed"])
    model = config.build_task().initial_model(64)
    in_metadrive, in_twin = (jobs.evaluate(config, model, [key], engine)[0].reward for engine in ("metadrive", "twin"))
    assert row["reward"] == in_metadrive != in_twin


def test_evaluate_defaults_to_metadrive_and_pairs_two_models(reference):
    brief = [*settings("driving.horizon=20", "driving.maps_per_stratum=1"), "--suite", "ft", "--workers", 1]
    assert fleetgate_json("evaluate", reference.folder, *brief, "--episodes", 1)["engine"] == "metadrive"

    options = [*settings("driving.maps_per_stratum=1"), "--engine", "twin", "--episodes", 10, "--workers", 1]
    pair = [reference.folder, "--round", 2, "--against", "initial"]
    both = fleetgate_json("evaluate", *pair, *options)
    alone = fleetgate_json("evaluate", "initial", *options)
    assert (both["engine"], both["against"]["scenarios"]) == ("twin", alone["scenarios"])
    low, high = both["change"]["intervals_95"]["c_ind"]
    assert low < both["change"]["c_ind"] == pytest.approx(both["c_ind"] - alone["c_ind"])
    assert both["change"]["c_ind"] < high
    text = fleetgate("evaluate", *pair, *options).stdout
    assert f"{alone['sr']:.2f} -> {both['sr']:.2f}" in text
    assert "did you mean 'twin'" in fleetgate("evaluate", "initial", "--engine", "twins").stderr


@pytest.mark.parametrize(
    ("preset", "overrides", "n_eval"),
    [
        ("protocol", [], 48),
        ("protocol", ["engine=twin"], 768),
        ("protocol", ["accept_engine=twin"], 768),
        ("quick", ["engine=metadrive"], 48),
        ("quick", ["accept_engine=metadrive"], 48),
        ("quick", ["acceptance.n_eval=48"], 48),
        ("smoke", ["engine=twin"], 6),
    ],
)
def test_n_eval_defaults_to_768_where_acceptance_runs_on_the_twin(tmp_path, preset, overrides, n_eval):
    config = load_config(None, preset, overrides)
    (tmp_path / "saved.toml").write_text(to_toml(config))
    assert load_config(tmp_path / "saved.toml") == config
    assert config.acceptance.n_eval == n_eval


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_runs_on_the_twin(tmp_path, preset):
    small = settings("engine=twin", "rounds=1", "clients=2", "iterations=1", "namespace=development")
    options = [*small, *settings("driving.maps_per_stratum=1"), "--transport", "inprocess", "--workers", 1]
    options += settings("acceptance.n_eval=12", "driving.horizon=50", "fleet.rollout_steps=256")
    assert fleetgate_json("run", "--preset", preset, *options, "--out", tmp_path)["status"] == "completed"
