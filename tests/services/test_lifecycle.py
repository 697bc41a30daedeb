"""The three services as an operator runs them: apart, in any order, on Redis and MinIO, under mutual TLS."""

import json
import os
import signal
from collections import Counter

import psutil
import pytest

from fleetgate.audit.report import stored_report
from support.federation import JUMP, jump_config, without_timing
from support.processes import all_gone, eventually, fleetgate, fleetgate_json, settings
from support.servers import StoreServers
from support.services import Deployment

# With no margins, so that some candidates fail.
STRICT = ["acceptance.reward_margin=0", "acceptance.eps_c=0"]
SUBMIT = ["submit", "--preset=smoke", *settings(*JUMP, *STRICT)]


@pytest.fixture(scope="module")
def unbroken(finished_run):
    return finished_run(jump_config(*STRICT))


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    """The installed programs, started backwards: each service before what it needs."""
    folder = tmp_path_factory.mktemp("deployment")
    servers = StoreServers(folder / "stores")
    with Deployment(folder, servers.environment()) as deployment:
        deployment.sites = [deployment.site(ids) for ids in ("0-1", "2-15")]
        for service in deployment.members:
            service.new_interpreter = True
        for site in deployment.sites:
            site.start()
        assert deployment.sites[0].said("is not available")
        deployment.aggregator.start()
        assert eventually(lambda: deployment.aggregator.probe("/healthz") == 200)
        deployment.early = deployment.aggregator.probe("/readyz"), deployment.operator.status()
        deployment.servers = deployment.enter_context(servers)
        assert eventually(lambda: deployment.aggregator.probe("/readyz") == 200)
        yield deployment


def test_services_start_in_any_order_and_status_names_what_is_missing(up, unbroken):
    ready, status = up.early
    assert (ready, up.aggregator.said("S3 at 127.0.0.1")) == (503, True)
    assert status["waiting_for"][0].startswith("the store: Redis at 127.0.0.1")
    assert fleetgate("status", *up.operator_flags).stdout == "Waiting for a run to be submitted\n"

    run_id = fleetgate_json(*SUBMIT, *up.operator_flags)["run_id"]
    assert run_id == unbroken.header.run_id
    away = f"the evaluator at {up.evaluator.address}, which is out of reach"
    up.until(lambda status: status["waiting_for"] == [away])
    assert f"Round 0: fitting curves\nWaiting for {away}" in fleetgate("status", *up.operator_flags).stdout
    assert fleetgate_json("status", env=os.environ | up.store)["waiting_for"] == [away]

    up.evaluator.start()
    assert fleetgate_json(*SUBMIT, "--wait", *up.operator_flags)["status"] == "completed"
    assert without_timing(store := up.catalog.find(run_id)) == without_timing(unbroken)
    assert eventually(lambda: (stored_report(store) or {}).get("ok"), seconds=60)


def test_metrics_agree_with_the_records_before_and_after_a_restart(up, unbroken):
    rounds, last = unbroken.summaries(), unbroken.rounds()[-1]
    failures = Counter(
        f"{name},{test}" for r in rounds for name in ("agg", "avg", "ft") for test in r[f"{name}_failed"]
    )
    assert failures

    def check():
        assert eventually(lambda: up.aggregator.metrics().get("run_state", {}).get("completed"))
        found = up.aggregator.metrics()
        assert +Counter(found["decisions_total"]) == Counter(row["label"] for row in rounds)
        assert +Counter(found["flags_total"]) == Counter(flag for row in rounds for flag in row["flags"])
        assert +Counter(found["pass_failures_total"]) == failures
        for name in ("weight", "gate"):
            assert found[f"client_{name}"] == {str(row["client_id"]): row[name] for row in last.clients}
        assert (found["effective_clients"][""], found["c_max"][""]) == (last.summary["k_eff"], last.summary["c_max"])
        assert found["store_up"] == {"redis": 1, "s3": 1}
        return found

    before = check()
    assert [phase for phase, seconds in before["phase_seconds_total"].items() if not seconds] == ["distill"]
    assert set(before["certificate_expiry_timestamp_seconds"]) >= {"aggregator", "authority", "client 0-1", "monitor"}
    served = up.evaluator.metrics()
    spent = (r.get(f"{name}_episodes", 0) for r in rounds for name in ("fit", "serverops", "release"))
    checked = (row["n_episodes"] for record in unbroken.rounds() for row in record.clients if "misreported" in row)
    assert served["evaluator_episodes_total"][""] == sum(spent) + sum(checked)
    at_sites = [site.metrics() for site in up.sites]
    assert [found["site_uploads_total"][""] for found in at_sites] == [6, 6]
    sent = sum(found["transfer_bytes_total"]["sent"] for found in (served, *at_sites))
    assert before["transfer_bytes_total"]["received"] == sent > 0
    up.aggregator.kill()
    up.aggregator.start()
    assert eventually(lambda: up.aggregator.probe("/readyz") == 200)
    check()


def test_a_submitted_run_goes_on_from_a_release_with_the_state_that_the_sites_kept(up, unbroken):
    env, parent = os.environ | up.store, unbroken.header.run_id
    trained = next(row for row in unbroken.summaries() if row["model_sha256"] != unbroken.header.initial_model_sha256)
    fleetgate_json("releases", parent, f"--promote={trained['round']}", "--reason=to go on from", env=env)
    assert eventually(lambda: up.aggregator.metrics()["release_events_total"]["release"] == 1)
    # With a step of 0, a multiplier stays where it was taken over.
    keys = settings("rounds=1", "lagrangian.eta=0")
    child = up.catalog.find(
        fleetgate_json("submit", f"--from={parent}", *keys, "--wait", *up.operator_flags, env=env)["run_id"]
    )
    assert eventually(lambda: up.aggregator.metrics(child.header.run_id).get("release_events_total"))
    assert up.aggregator.metrics(parent)["release_events_total"] == {"release": 1, "rollback": 0}
    assert child.header.initial_model_sha256 == trained["model_sha256"]
    multipliers = (
        [row["lambda_local"] for row in record.clients]
        for record in (child.rounds()[0], unbroken.rounds()[trained["round"]])
    )
    assert next(multipliers) == next(multipliers) != [1.0] * 4


def test_an_operator_queues_stops_and_resumes_runs(up):
    long, short = up.submit(jump_config("rounds=1000")), up.submit(jump_config("rounds=1", "clients=2"))
    up.until(lambda status: status["run_id"] == long and status["rounds_done"] >= 1)
    assert up.operator.status(short)["waiting_for"] == [f"the run {long}"]
    stopped = fleetgate_json("stop", long, *up.operator_flags)
    assert (stopped["status"], stopped["reason"]) == ("interrupted", "stopped by an operator")
    up.until(lambda status: (status["run_id"], status["status"], status["queue"]) == (short, "completed", []))
    assert up.operator.status(long)["rounds_done"] == stopped["rounds_done"]

    refused = fleetgate("resume", long, "--set=rounds=2", *up.operator_flags)
    assert (refused.returncode, "only operation.* keys" in refused.stderr) == (2, True)
    assert f"did you mean {long!r}" in fleetgate("stop", long[:-1], *up.operator_flags).stderr
    fleetgate_json("resume", long, *up.operator_flags)
    up.until(lambda status: status["run_id"] == long and status["rounds_done"] > stopped["rounds_done"])


def test_sigterm_in_mid_run_stops_each_service_cleanly_and_the_run_stays_queued(up):
    run_id = up.until(lambda status: status["status"] == "running")["run_id"]
    for service in (*up.sites, up.evaluator, up.aggregator):
        workers = psutil.Process(service.process.pid).children()
        assert workers or service is up.aggregator
        service.process.send_signal(signal.SIGTERM)
        assert service.process.wait(60) == 0
        assert all_gone(workers)
    assert up.catalog.find(run_id).status() == ("interrupted", None)
    assert fleetgate_json("status", run_id, env=os.environ | up.store)["waiting_for"] == ["an aggregator to take it up"]


def test_logs_are_json_lines_and_hold_no_secret(up):
    for service in (up.aggregator, up.evaluator, *up.sites):
        events = [event for event in service.events() if set(event) != {"address"}]
        assert all({"time", "level", "service", "message"} <= set(event) for event in events)
        assert "stopping" in [event["message"] for event in events]
        assert up.servers.password not in json.dumps(events)
    finished = next(event for event in up.aggregator.events() if event.get("message") == "round finished")
    assert {"run_id", "round", "label", "flags", "model_sha256"} <= set(finished)
    stored = [path.read_bytes() for path in up.servers.folder.glob("*/**/*") if path.is_file()]
    assert not any(up.servers.password.encode() in data for data in stored)
