"""Clients that are late or barred, and an aggregator that sends a site what it should not."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from fleetgate.audit.auditor import audit
from fleetgate.core.errors import InputError, RunFailedError
from fleetgate.federation.client.checks import check_model, check_offer
from fleetgate.federation.client.memory import ClientMemory
from fleetgate.federation.client.site import Site
from fleetgate.federation.evaluator import PoolEvaluator
from fleetgate.federation.interfaces import Assignment, Offer
from fleetgate.federation.server.attendance import patience
from fleetgate.federation.server.inbox import Inbox
from fleetgate.federation.server.runner import run_to_end
from fleetgate.policy.model import read_model
from fleetgate.sim.driving.shipped import SHIPPED_MODELS
from support.audit import said
from support.federation import create, honest_upload, jump_config, play
from support.processes import eventually, fleetgate

CONFIG = jump_config("clients=3", "operation.least_wait=0")
MODEL = CONFIG.build_task().initial_model(8)


@pytest.mark.parametrize(
    ("typical", "at_work", "missed", "seconds"),
    [
        (1, False, 0, 60),
        (100, False, 0, 300),
        (100, True, 0, 1000),
        (1, False, 1, 0),
        (1, True, 3, 3),
        (1, True, 4, 60),
    ],
)
def test_how_long_a_client_is_waited_for(typical, at_work, missed, seconds):
    assert patience(typical, 60, at_work=at_work, rounds_missed=missed) == seconds


@pytest.mark.parametrize("local", [False, True])
def test_a_round_closes_without_a_straggler_unless_it_is_a_local_process_at_work(local):
    inbox = Inbox("run", CONFIG, local=local)
    with ThreadPoolExecutor(1) as thread:
        gathered = thread.submit(inbox.train, 0, MODEL, lambda *_: None, {})
        inbox.poll(range(3), [])
        for client in range(2):
            inbox.upload(honest_upload(CONFIG, MODEL, client))
        if local:
            assert not eventually(gathered.done, seconds=1)
            inbox.upload(honest_upload(CONFIG, MODEL, 2))
        assert (len(gathered.result()), inbox.left_out()) == ((3, {}) if local else (2, {2: ("late", "")}))


def test_a_client_that_failed_in_the_last_round_gets_one_try():
    inbox = Inbox("run", CONFIG, local=True)
    for round_, tries in enumerate([CONFIG.operation.client_failures, 1]):
        with ThreadPoolExecutor(1) as thread:
            gathered = thread.submit(inbox.train, round_, MODEL, lambda *_: None, {})
            for _ in range(tries):
                (assignment,) = inbox.poll([2], []).assignments
                inbox.report(assignment, "failed", "out of memory")
            assert inbox.left_out()[2].cause == "failed"
            for client in range(2):
                inbox.upload(
                    replace(honest_upload(CONFIG, MODEL, client), assignment=Assignment("run", round_, client))
                )
            assert len(gathered.result()) == 2


def test_barring_frees_a_round_that_waits_for_the_client_and_lifting_lets_it_back(tmp_path, pool):
    config = jump_config("operation.min_clients=all")
    store, memory = create(tmp_path, config), ClientMemory(tmp_path / "clients")
    inbox, evaluator = Inbox(store.header.run_id, config), PoolEvaluator(config, pool)
    threading.Thread(target=Site(config, [0, 1, 3], inbox, pool, memory).serve, daemon=True).start()
    finetune = evaluator.finetune

    def lift_in_round_one(*arguments):
        if store.rounds_done() == 1:
            assert "Client 2 is barred" in said("show", tmp_path)
            assert json.loads(said("bar", tmp_path, "2", "--lift", "--reason=mended", "--json")) == {"barred": []}
            threading.Thread(target=Site(config, [2], inbox, pool, memory).serve, daemon=True).start()
        return finetune(*arguments)

    evaluator.finetune = lift_in_round_one
    with ThreadPoolExecutor(1) as thread:
        playing = thread.submit(run_to_end, store, config, inbox, evaluator)
        assert eventually(lambda: [what[:8] for what in inbox.waiting_for()] == ["client 2"])
        assert said("bar", tmp_path, "2", "--reason=it is down") == "Barred: client 2"
        playing.result()
    inbox.finish()
    assert [row.get("left_out_causes") for row in store.summaries()] == [["barred"], ["barred"], None]
    assert audit(store)["verdict"] == "passed"


def test_a_barring_that_cannot_be_is_refused(tmp_path):
    create(tmp_path, CONFIG)
    for clients, reason, words in (
        ("3", "x", "no client 3"),
        ("0-2", "x", "every client"),
        ("1", " ", "give --reason"),
    ):
        done = fleetgate("bar", tmp_path, clients, "--reason", reason)
        assert (done.returncode, words in done.stderr) == (2, True)
    assert not list(tmp_path.glob("barring*"))


def test_under_the_protocols_rule_a_diverged_run_says_that_new_keys_cannot_help(tmp_path, pool):
    config = jump_config("operation.min_clients=all", 'faults=[{clients=[1], kind="nan"}]')
    assert play(create(tmp_path, config), config, pool).status().state == "diverged"
    done = fleetgate("resume", tmp_path, "--set=operation.min_clients=3")
    assert (done.returncode, "run --from" in done.stderr) == (2, True)


def test_a_third_of_the_clients_may_fail_and_one_more_fails_the_run_until_it_is_resumed(tmp_path, pool):
    config = jump_config("clients=6", "rounds=1", 'faults=[{clients=[0, 1, 2], kind="nan"}]')
    with pytest.raises(RunFailedError, match="diverged in round 0"):
        play(store := create(tmp_path, config), config, pool)
    said("bar", tmp_path, "0", "--reason=broken")
    said("bar", tmp_path, "1", "--reason=broken")
    assert play(store, config, pool).summaries()[0]["left_out_causes"] == ["barred", "barred", "refused"]


def test_a_site_refuses_work_and_models_that_are_not_its_runs():
    for offer in (
        Offer([Assignment("run", 0, 2)]),
        Offer([Assignment("run", 3, 0)]),
        Offer([Assignment("run", 1, 0)], absent_since={0: 2}),
    ):
        with pytest.raises(InputError, match="the aggregator offered"):
            check_offer(offer, CONFIG, [0, 1])
    with pytest.raises(InputError, match="from the aggregator is for the task 'driving'"):
        check_model(read_model(SHIPPED_MODELS["theta_0"]), CONFIG)
    with pytest.raises(InputError, match="log_std reaches 3000"):
        check_model(replace(MODEL, parameters=MODEL.parameters | {"log_std": np.float32([0, -3000])}), CONFIG)
