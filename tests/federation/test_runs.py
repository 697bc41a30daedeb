"""Whole runs of the jump task, in-process, on real workers and the embedded store."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from fleetgate.audit.counterfactuals import client_table
from fleetgate.core.errors import RunFailedError
from fleetgate.federation.config_file import load_config
from fleetgate.federation.seeds import check_seeds_used
from fleetgate.federation.summary import summarise_run
from fleetgate.store.contents import published_model
from fleetgate.store.records import decode, encode_checked
from support.federation import broken_off, create, jump_config, play, without_timing

CONFIG = jump_config()


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, pool):
    return play(create(tmp_path_factory.mktemp("unbroken"), CONFIG), CONFIG, pool)


def test_a_federation_learns_the_known_answer_through_whole_rounds(tmp_path, pool):
    config = jump_config(
        *("arm=E5", "hidden=16", "rounds=20", "iterations=4", "finetune.gradient_steps=1"),
        *("ppo.rollout_steps=768", "ppo.minibatch=192", "ppo.epochs=4", "ppo.learning_rate=3e-3"),
        *("acceptance.n_eval=300", "acceptance.eps_c=0.3"),
    )
    store = play(create(tmp_path, config), config, pool)
    actions = published_model(store).forward("actor", np.float32([[0.4, 0], [-0.4, 0], [0, 1]]))
    assert actions[:2, 0] == pytest.approx([0.4, -0.4], abs=0.06)
    # The clients' best speeds lie between 0.85 and 0.925.
    assert 0.8 < (actions[2, 1] + 1) / 2 < 0.97
    assert summarise_run(store)["labels"]["ACCEPT"] >= 16


@pytest.mark.parametrize("arm", ["E1", "E2", "E1p", "E2p", "E5", "E6", "E8", "E9p-N"])
def test_a_core_arm_completes_with_its_own_learner_and_server(tmp_path, pool, arm):
    config = jump_config(f"arm={arm}", "rounds=1")
    (record,) = play(create(tmp_path, config), config, pool).rounds()
    assert ("lambda_local" in record.clients[0]) == (arm not in ("E1", "E1p", "E5"))
    assert record.summary["serverops_episodes"] == (0 if arm in ("E1", "E2") else 4 * 24 + 4)
    assert ({client["weight"] for client in record.clients} == {0.25}) == (arm in ("E1", "E2", "E1p", "E2p"))
    assert [(client["train_steps"], client["score_steps"]) for client in record.clients] == [(192, 30)] * 4


def test_the_records_alone_give_back_every_weight(unbroken):
    for record in unbroken.rounds():
        logits = [
            np.log(c["p"] * c["gate"]) + c["beta_work"] * (c["ema_s"] - c["lambda"] * c["ema_c"])
            for c in record.clients
        ]
        np.testing.assert_allclose(
            [c["weight"] for c in record.clients], np.exp(logits) / np.exp(logits).sum(), atol=1e-12
        )
    assert {row["v"] for row in client_table(unbroken)[1]} == {None}


def test_the_multiplier_is_each_clients_own_and_carries_over(unbroken):
    multipliers = np.array([[client["lambda_local"] for client in record.clients] for record in unbroken.rounds()])
    c_ind = np.array([[client["train_c_ind"] for client in record.clients] for record in unbroken.rounds()])
    np.testing.assert_allclose(multipliers, 1 + np.cumsum(0.01 * (c_ind - 0.1), axis=0))


def test_a_retried_round_gives_the_same_records_and_counts_an_attempt(tmp_path, pool, unbroken):
    store = play(broken_off(tmp_path, pool, CONFIG), CONFIG, pool)
    assert without_timing(store) == without_timing(unbroken)
    assert [record.summary["attempts"] for record in store.rounds()] == [1, 2, 1]
    assert store.status() == ("completed", None)


def test_switching_telemetry_off_changes_no_model_byte(tmp_path, pool, unbroken):
    quiet = jump_config("operation.telemetry=false")
    store = play(create(tmp_path, quiet), quiet, pool)
    assert (store.header.run_id, published_model(store).blob) == (
        unbroken.header.run_id,
        published_model(unbroken).blob,
    )
    assert {(row["train_steps"], row["lambda_local"]) for row in client_table(store)[1]} == {(None, None)}


def test_another_seed_gives_another_model_from_the_same_first_fit(tmp_path, pool, unbroken):
    config = jump_config("seed=1", "rounds=1")
    ours, theirs = play(create(tmp_path, config), config, pool).rounds()[0], unbroken.rounds()[0]
    assert ours.state["fit"] == theirs.state["fit"]
    assert ours.models["agg"] != theirs.models["agg"]


def test_a_lost_multiplier_fails_by_name_unless_a_recorded_reset_is_accepted(tmp_path, pool):
    store = broken_off(tmp_path, pool, CONFIG)
    shutil.rmtree(tmp_path / "clients" / store.header.run_id / "client-2")
    with pytest.raises(RunFailedError, match=r"client 2 \(train/02\) failed in round 1: its multiplier is lost"):
        play(store, CONFIG, pool)
    play(store, CONFIG, pool, accept_reset=True)
    assert ["MULTIPLIER_RESET" in record.summary["flags"] for record in store.rounds()] == [False, True, False]
    assert [client["multiplier_reset"] for client in store.rounds()[1].clients] == [False, False, True, False]


def test_a_run_that_diverges_ends_as_a_result_with_its_last_model(tmp_path, pool):
    config = jump_config("ppo.learning_rate=1e30", "operation.min_clients=all")
    summary = summarise_run(play(create(tmp_path, config), config, pool))
    assert (summary["status"], summary["model_sha256"]) == ("diverged", summary["initial_model_sha256"])
    assert "and again on retry" in summary["reason"]


@pytest.mark.parametrize("role", ["train", "local-score", "fit", "accept", "ft"])
def test_the_check_after_a_run_notices_seeds_that_left_the_plan(tmp_path, pool, role):
    config = jump_config("rounds=1")
    store = create(tmp_path, config)
    plan = decode(store.get_document("seeds.json"), "the plan")
    next(block for block in plan["blocks"] if block["role"] == role)["first_seed"] += 1
    store.put_document("seeds.json", encode_checked(plan))
    with suppress(RunFailedError):
        play(store, config, pool)
    assert store.status().state == ("completed" if role in ("train", "local-score") else "failed")
    assert f"differ from the plan: {role} (round 0" in store.status().reason


def test_the_seed_plan_describes_the_run(unbroken):
    plan = json.loads(unbroken.get_document("seeds.json"))
    assert (plan["arm"], plan["generator_version"], check_seeds_used(unbroken)) == ("E6", 1, ([], []))
    assert {"role", "client", "round", "scenario_sha256"} < plan["blocks"][0].keys()


def test_the_resolved_config_defines_the_same_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.safetensors").write_bytes(CONFIG.build_task().initial_model(4).blob)
    store = create(tmp_path / "run", jump_config("hidden=4", "initial_model=m.safetensors"))
    Path("m.safetensors").unlink()
    assert (
        create(tmp_path / "again", load_config(store.folder / "resolved_config.toml")).header.run_id
        == store.header.run_id
    )
