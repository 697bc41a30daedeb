"""Stops, crashes and a full disk, through the real command, on the jump task."""

import resource
import signal

import pytest

from fleetgate.store.embedded import EmbeddedStore
from support.federation import JUMP, jump_config, without_timing
from support.processes import all_gone, fleetgate, fleetgate_json, reaches, settings, started

# Long enough phases to be caught in.
SIZE = ["clients=2", "ppo.rollout_steps=2048", "acceptance.n_eval=600"]
RUN = ["run", "--preset", "smoke", "--workers", 1, *settings(*JUMP, *SIZE)]


@pytest.fixture(scope="module")
def unbroken(finished_run):
    return without_timing(finished_run(jump_config(*SIZE)))


def service(run, name):
    return next(child for child in run.children() if f"fleetgate_{name}" in child.cmdline())


@pytest.mark.parametrize(("transport", "stop"), [("grpc", signal.SIGINT), ("inprocess", signal.SIGTERM)])
def test_ctrl_c_stops_every_child_and_says_how_to_resume(tmp_path, unbroken, transport, stop):
    folder = tmp_path / "my run"
    with started(*RUN, "--out", folder, "--transport", transport) as run:
        assert reaches(folder, 1, "clients training")
        family = run.children(recursive=True)
        run.send_signal(stop)
        _, errors = run.communicate()
    assert run.returncode == 130
    assert errors.strip() == f"Stopped. Finished rounds are kept. Continue with: fleetgate resume '{folder}'"
    assert family
    assert all_gone(family)
    assert fleetgate_json("resume", folder)["status"] == "completed"
    assert without_timing(EmbeddedStore(folder)) == unbroken


def test_a_killed_site_and_evaluator_are_restarted_and_change_nothing(tmp_path, unbroken):
    with started(*RUN, "--out", tmp_path) as run:
        assert reaches(tmp_path, 1, "clients training")
        service(run, "client").kill()
        assert reaches(tmp_path, 2, "clients training")
        service(run, "evaluator").kill()
        run.communicate()
    assert run.returncode == 0
    assert without_timing(EmbeddedStore(tmp_path)) == unbroken


def test_a_running_run_has_one_writer_and_a_killed_aggregator_is_reported(tmp_path):
    with started(*RUN, "--set=rounds=1000", "--out", tmp_path) as run:
        assert reaches(tmp_path, 0, "clients training")
        assert fleetgate_json("show", tmp_path)["status"] == "running"
        for command in ("resume", "prune"):
            refused = fleetgate(command, tmp_path)
            assert (refused.returncode, "in use by another process" in refused.stderr) == (2, True)
        family = run.children(recursive=True)
        service(run, "aggregator").kill()
        _, errors = run.communicate()
    assert run.returncode == 1
    assert "the aggregator process was killed by SIGKILL" in errors
    assert "fleetgate resume" in errors
    assert all_gone(family)


@pytest.mark.parametrize("transport", ["grpc", "inprocess"])
@pytest.mark.long
def test_a_write_that_does_not_fit_is_a_clear_error_and_loses_nothing(tmp_path, unbroken, transport):
    # A limit on file size stands in for a full disk, which needs root to make. A round's episodes exceed it.
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))

    failed = fleetgate(*RUN, "--out", tmp_path, "--transport", transport, preexec_fn=limit_files)
    assert failed.returncode == 2
    assert failed.stderr.startswith(f"error: cannot write {tmp_path}/blobs/")
    assert "fleetgate resume" in failed.stderr
    assert not list(tmp_path.rglob("*.partial"))
    assert fleetgate_json("show", tmp_path)["status"] == "failed"
    fleetgate_json("resume", tmp_path, "--transport", "inprocess")
    assert without_timing(EmbeddedStore(tmp_path)) == unbroken
