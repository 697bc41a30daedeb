"""Work that takes time in step with the number of clients must not be done once for each client."""

import pickle
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from fleetgate.federation import jobs
from fleetgate.federation.client.memory import ClientMemory
from fleetgate.federation.client.site import Site
from fleetgate.federation.config import RunConfig
from fleetgate.federation.config_file import load_config, with_listed_clients
from fleetgate.federation.inprocess import hosting_clients
from fleetgate.federation.schedule import client_scenarios
from fleetgate.federation.server.inbox import Inbox
from fleetgate.rpc.aggregator import AggregatorServicer, RemoteAggregator
from fleetgate.rpc.channels import Peer, serving
from fleetgate.rpc.guard import Guard
from fleetgate.sim.driving import task as driving
from fleetgate.sim.driving.own_client import OwnClient
from fleetgate.sim.jump import JumpTask
from support.federation import Here, honest_upload, jump_config


@pytest.fixture
def calls(monkeypatch):
    counts = Counter()

    def count(owner, name):
        real = getattr(owner, name)

        def counted(*arguments):
            counts[name] += 1
            return real(*arguments)

        monkeypatch.setattr(owner, name, counted)

    for name in ("__getstate__", "__setstate__"):
        count(RunConfig, name)
    for task in (JumpTask, driving.DrivingTask):
        count(task, "__init__")
    count(driving, "_as_scenario")
    return counts


def untrained(config, assignment, model, *_):
    client_scenarios(config)
    upload = honest_upload(config, model, assignment.client_id, assignment.round)
    return jobs.ClientResult(replace(upload, sr=1, cr=0, v=0), None, {})


def test_a_task_is_built_and_a_config_pickled_once_for_all_the_jobs_of_a_round(tmp_path, calls):
    config = jump_config("clients=12", "seed=7120")
    inbox, model = Inbox("run", config), config.build_task().initial_model(8)
    with hosting_clients(inbox, Here(), ClientMemory(tmp_path)):
        assert len(inbox.train(0, model, lambda *_: None, {})) == 12
    assert calls == {"__init__": 2, "__getstate__": 1, "__setstate__": 1}  # a task here, and one for the worker


@pytest.mark.parametrize("own", [None, OwnClient(bias=0.1, ou=0.2, shock=0.0, traffic=0.9, geometry=0.8, vru=1.0)])
def test_listed_clients_and_a_sites_own_scenario_cost_a_job_no_more(tmp_path, calls, own):
    config = with_listed_clients(load_config(None, "smoke", ["clients=12", "arm=E1", "operation.round_deadline=30"]))
    inbox, model = Inbox("run", config), config.build_task().initial_model(64)
    site = Site(config, range(12), inbox, Here(untrained), ClientMemory(tmp_path), scenario=own)
    threading.Thread(target=site.serve, daemon=True).start()
    try:
        inbox.train(0, model, lambda *_: None, {})
        calls.clear()
        assert len(inbox.train(1, model, lambda *_: None, {})) == 12
    finally:
        inbox.finish()
    assert calls == {}


def test_a_copy_of_a_config_has_a_task_and_a_pickle_of_its_own():
    config = jump_config("clients=3")
    assert (len(config.build_task().clients()), pickle.loads(pickle.dumps(config))) == (3, jump_config("clients=3"))
    copy = config.model_copy(update={"clients": 5})
    assert (len(copy.build_task().clients()), pickle.loads(pickle.dumps(copy)).clients) == (5, 5)


def test_clients_that_each_have_their_own_model_get_their_work_in_one_poll():
    config = jump_config("clients=5", "arm=R1")
    inbox, start = Inbox("run", config), config.build_task().initial_model(8)
    models = [start.with_parameters({n: x + shift for n, x in start.parameters.items()}) for shift in range(5)]
    with (
        serving("127.0.0.1:0", AggregatorServicer(lambda: inbox, Guard()).register, 2) as address,
        ThreadPoolExecutor(1) as thread,
    ):
        thread.submit(inbox.train, 0, models, lambda *_: None, {})
        try:
            remote = RemoteAggregator([Peer(address)])
            remote.join([])
            offer = remote.poll(range(5), [], 10)
        finally:
            inbox.halt(RuntimeError())
    assert len(offer.assignments) == 5
    assert [offer.other_models.get(client, offer.model_sha256) for client in range(5)] == [m.sha256 for m in models]
