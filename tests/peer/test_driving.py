"""Driving peers with the default learner."""

import json
import shutil

import numpy as np
import pytest

from fleetgate.core.errors import InputError, StorageError
from fleetgate.peer import jobs
from fleetgate.peer.checkpoints import Checkpoints, copy_checkpoints
from fleetgate.peer.comparison import planned
from fleetgate.peer.config import load_peer_config, peer_toml
from fleetgate.peer.inprocess import unstored
from fleetgate.peer.task import build_task
from fleetgate.policy.model import read_model
from fleetgate.store.embedded import EmbeddedStore
from support.peer import play_peers
from support.processes import fleetgate, fleetgate_json, settings

KEYS = ["task=driving", "servers=2", "rounds=3", "devices=4", "gamma=1", "score_episodes=1", "test_episodes=2"]
KEYS += ["namespace=development", "driving.maps_per_stratum=1", "fleet.hidden=[16]", "fleet.reward_hidden=[16]"]
CONFIG = load_peer_config(None, KEYS)


@pytest.fixture(scope="module")
def store(tmp_path_factory, pool):
    return play_peers(tmp_path_factory.mktemp("runs") / "here", CONFIG, pool)


@pytest.mark.parametrize(
    ("preset", "keys", "learner"),
    [
        (None, [], "fleet"),
        (None, ["learner=ppo-penalty"], "ppo-penalty"),
        (None, ["ppo.epochs=2"], "ppo-penalty"),
        ("protocol", [], "ppo-penalty"),
        ("protocol", ["learner=fleet"], "fleet"),
    ],
)
def test_the_learner_follows_the_preset_and_the_keys(preset, keys, learner, tmp_path):
    config = load_peer_config(None, ["task=driving", *keys], preset)
    assert (config.learner, config.rounds == 30) == (learner, learner == "ppo-penalty")
    (file := tmp_path / "peer.toml").write_text(peer_toml(config))
    assert load_peer_config(file) == config


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (["task=driving", "learner=fleet", "ppo.epochs=2"], "ppo does not apply to the learner fleet"),
        (["task=driving", "learner=ppo-penalty", "fleet.epochs=2"], "fleet does not apply to the learner ppo-penalty"),
        (["fleet.epochs=2"], "fleet does not apply to the task classification"),
        (["task=driving", "fleet.rollout_steps=100000"], "devices x fleet.rollout_steps"),
        (["task=driving", "fleet.backend=cuda"], "peers train on a CPU"),
    ],
)
def test_a_key_that_cannot_apply_is_refused(keys, words):
    with pytest.raises(InputError, match=words):
        load_peer_config(None, keys)


def test_services_and_checkpoints_give_the_records_of_a_run_in_memory(store, tmp_path):
    assert store.summaries() == [entry.summary for entry in unstored(CONFIG)]
    summary = fleetgate_json("peer", "run", *settings(*KEYS), "--out=apart", cwd=tmp_path)
    assert EmbeddedStore(tmp_path / "apart").rounds() == store.rounds()
    assert summary["worst_test_c_ind"] == max(row["test_c_ind"] for row in store.rounds()[-1].clients)
    assert "Held-out C_ind" in fleetgate("peer", "show", store.folder).stdout
    assert fleetgate("peer", "export", "apart", "--model=m", "--server=1", cwd=tmp_path).returncode == 0
    assert read_model(tmp_path / "m").network.features == "conflicts"


def test_the_learner_goes_on_from_its_checkpoint(store):
    checkpoints = Checkpoints(store.folder / "servers", store.header.run_id, 0)
    last, sent = checkpoints.load(1), checkpoints.load(2).offer
    assert jobs.train(CONFIG, 0, 2, last).offer == sent
    for part in ("learner", "momentum"):
        assert jobs.train(CONFIG, 0, 2, last._replace(memory=last.memory._replace(**{part: None}))).offer != sent


def test_a_server_that_trains_alone_has_no_momentum_unless_it_is_set():
    alone = load_peer_config(None, [*KEYS, "links=none", "aggregation=average"])
    assert alone in [trial.config for trial in planned(CONFIG, 1).values()]
    assert (alone.momentum, load_peer_config(None, [*KEYS, "links=none", "momentum=0.5"]).momentum) == (0, 0.5)


def test_momentum_begins_at_nothing():
    plain = load_peer_config(None, [*KEYS, "momentum=0"])
    assert [jobs.train(CONFIG, 0, t, None).offer == jobs.train(plain, 0, t, None).offer for t in (0, 1)] == [
        True,
        False,
    ]


def test_a_server_that_diverges_keeps_what_it_remembered(store):
    last = Checkpoints(store.folder / "servers", store.header.run_id, 0).load(1)
    own = jobs.train(load_peer_config(None, [*KEYS, "fleet.learning_rate=1e30"]), 0, 2, last)
    assert (own.diverged, own.memory is last.memory) == (True, True)


def test_a_server_that_lost_its_state_takes_up_the_price_of_that_round():
    task, vehicles = build_task(load_peer_config(None, [*KEYS, "rounds=100"])), np.arange(1)
    prices = [task.train(task.initial(), 0, t, vehicles, None).state["multiplier"] for t in (0, 30, 90)]
    assert prices == pytest.approx([0.3, (0.3 * 4) ** 0.5, 4], rel=0.05)


def test_a_damaged_memory_is_named_and_a_copy_mends_it(store, tmp_path):
    copy, run_id = shutil.copytree(store.folder / "servers", tmp_path / "servers"), store.header.run_id
    file = copy / run_id / "server-0/round-2.memory.safetensors"
    file.write_bytes((whole := file.read_bytes())[:-1] + bytes([whole[-1] ^ 1]))
    with pytest.raises(StorageError, match=r"round-2\.memory"):
        Checkpoints(copy, run_id, 0).latest()
    copy_checkpoints(store.folder / "servers", copy, run_id)
    assert file.read_bytes() == whole


def test_a_region_without_vehicles_keeps_its_learners_state(store):
    task = build_task(CONFIG)
    trained = task.train(task.initial(), 0, 1, np.zeros(0, np.intp), {"multiplier": 1.5})
    assert (trained.samples, trained.state, len(task.losses(task.initial(), trained.probe))) == (
        0,
        {"multiplier": 1.5},
        0,
    )


def test_a_comparison_gives_c_ind_against_each_arm_and_theta_0(tmp_path):
    command = ["peer", "compare", *settings(*KEYS, "rounds=1"), "--seeds=2", "--mixing=dcmu", "--workers=1", "--out=."]
    printed = fleetgate(*command, cwd=tmp_path).stdout
    result = json.loads((tmp_path / "result.json").read_text())
    assert [(row["links"], row["aggregation"]) for row in result["contrasts"]] == [
        (links, "dcmu") for links in ("none", "ring", "random", "all")
    ]
    theta_0 = [build_task(load_peer_config(None, [*KEYS, f"seed={seed}"])).baseline() for seed in (0, 1)]
    ours, alone = (np.mean([r["c_ind"] for r in result["rows"] if r["links"] == links]) for links in ("utc", "none"))
    assert result["initial"]["by_seed"] == [each.performance for each in theta_0] != [0, 0]
    assert result["initial"]["c_ind_change"]["mean"] == pytest.approx(ours - np.mean([t.c_ind for t in theta_0]))
    assert result["contrasts"][0]["c_ind"]["mean"] == pytest.approx(ours - alone)
    assert "theta_0 has SR" in printed
    assert "unknown mixing 'mean'" in fleetgate(*command, "--mixing=mean", cwd=tmp_path).stderr
