"""What cannot be ridden out ends the run as failed, with the reason, and `resume` or a restore finishes it."""

import os
import signal
from functools import partial

import pytest

from fleetgate.store.records import Status
from support.federation import JUMP, jump_config, without_timing
from support.processes import eventually, fleetgate, fleetgate_json, settings
from support.servers import StoreServers
from support.services import Deployment


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployment")
    with StoreServers(folder / "stores") as servers, Deployment(folder, servers.environment()) as deployment:
        deployment.servers, deployment.sites = servers, [deployment.site(ids).start() for ids in ("0", "1")]
        deployment.aggregator.env["FLEETGATE_STORE_DEADLINE"] = "4"
        deployment.with_checkpoints(deployment.aggregator)
        deployment.evaluator.start()
        deployment.aggregator.start()
        deployment.cli = partial(fleetgate, env=os.environ | deployment.store, cwd=folder)
        yield deployment


@pytest.fixture
def reference(finished_run):
    return lambda config: without_timing(finished_run(config))


def hold_up(up, config, round_):
    """Play until that round, which then waits for a frozen site."""
    up.hold_at(f"{round_} clients")
    let_go(up)
    run_id = up.submit(config)
    assert up.reaches(f"{round_} clients")
    up.sites[1].process.send_signal(signal.SIGSTOP)
    up.hold_at("none")
    up.until(lambda status: [line[:8] for line in status["waiting_for"]] == ["client 1"])
    return run_id, up.catalog.find(run_id)


def let_go(up):
    up.sites[1].process.send_signal(signal.SIGCONT)


def finish(up, run_id, *flags):
    assert fleetgate_json("resume", run_id, "--wait", *flags, *up.operator_flags)["status"] == "completed"
    return without_timing(up.catalog.find(run_id))


def test_a_client_that_never_comes_fails_the_run_by_name(up, reference):
    keys = ["clients=3", "operation.round_deadline=8", "operation.min_clients=all"]
    failed = fleetgate("submit", "--preset=smoke", *settings(*JUMP, *keys), "--wait", *up.operator_flags)
    assert failed.returncode == 1
    assert "passed its deadline of 8 s without client 2 (train/02), never heard from" in failed.stdout
    run_id = up.until(lambda status: status["status"] == "failed")["run_id"]
    assert eventually(lambda: up.aggregator.metrics().get("run_failed"))

    # Finishing it by hand elsewhere would end the alert too.
    with up.catalog.find(run_id).lease() as lease:
        lease.set_status(Status("interrupted"))
    assert eventually(lambda: not up.aggregator.metrics().get("run_failed"))

    late = up.site("2").start()
    assert finish(up, run_id, "--set=operation.round_deadline=600") == reference(jump_config(*keys))
    late.kill()


@pytest.mark.parametrize(("down", "named"), [(["minio"], "S3"), (["redis", "minio"], "Redis")])
@pytest.mark.long
def test_a_store_that_stays_down_fails_the_run_with_the_reason(up, reference, down, named):
    config = jump_config("clients=2", f"seed={len(down)}")
    run_id, store = hold_up(up, config, round_=1)
    for name in down:
        getattr(up.servers, name).kill()
    if named == "S3":
        let_go(up)  # S3 is not needed until the round is to be stored
    assert eventually(lambda: up.aggregator.metrics().get("run_failed"), pause=0.2)
    assert up.aggregator.metrics()["store_up"] == {"redis": "redis" not in down, "s3": 0}
    assert up.aggregator.probe("/readyz") == 503
    status = up.until(lambda status: status["status"] == "failed")
    assert status["reason"].startswith(f"{named} at 127.0.0.1")
    assert "could not be reached for 4 s" in status["reason"]
    assert "cannot be reached" in fleetgate("resume", run_id, *up.operator_flags).stderr

    let_go(up)
    for name in down:
        getattr(up.servers, name).start()
    assert up.until(lambda status: status["rounds"] and not status["queue"])["status"] == "failed"
    assert store.status() == ("failed", status["reason"])
    assert finish(up, run_id) == reference(config)


def test_a_backup_restores_a_run_after_both_servers_are_wiped_in_mid_run(up, reference):
    config = jump_config("clients=2", "seed=3")
    run_id, _ = hold_up(up, config, round_=1)
    assert up.cli("copy", run_id, "--to", "backup").returncode == 0
    hold_up(up, config, round_=2)
    up.servers.wipe()
    up.until(lambda status: status["waiting_for"] == ["a run to be submitted"])
    assert up.aggregator.said("or it was removed")

    assert "interrupted there, with 1 round." in up.cli("copy", "backup", "--to-store").stdout
    let_go(up)
    assert finish(up, run_id) == reference(config)


def test_a_corrupt_model_is_detected_by_its_hash_and_a_backup_mends_it(up, reference):
    config = jump_config("clients=2", "seed=4")
    run_id, store = hold_up(up, config, round_=1)
    fleetgate_json("stop", run_id, *up.operator_flags)
    let_go(up)
    assert up.cli("copy", run_id, "--to", "sound").returncode == 0
    sha256 = store.summaries()[-1]["model_sha256"]
    blob = store.get_blob(sha256)
    up.catalog.connections[1].put(f"{run_id}/blobs/{sha256}", blob[:-1] + bytes([blob[-1] ^ 1]))

    damage = "is damaged: its content no longer matches its hash"
    failed = fleetgate("resume", run_id, "--wait", *up.operator_flags)
    assert (failed.returncode, sha256 in failed.stdout, damage in failed.stdout) == (1, True, True)
    assert damage in up.cli("copy", run_id, "--to", "unsound").stderr
    assert "0 new rounds, 1 blob" in up.cli("copy", "sound", "--to-store").stdout
    assert finish(up, run_id) == reference(config)
