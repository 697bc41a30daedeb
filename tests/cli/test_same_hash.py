"""One small MetaDrive federation, played in different ways through the real command."""

import psutil
import pytest

from fleetgate.store.embedded import EmbeddedStore
from support.federation import without_timing
from support.processes import all_gone, fleetgate_json, reaches, settings, started

# The wide margins make every round publish a new model, so that the hash depends on all of the work.
RUN = [
    *("run", "--preset", "smoke", "--set", "arm=E6"),
    *settings("clients=2", "ppo.rollout_steps=128", "driving.horizon=50", "driving.maps_per_stratum=1"),
    *settings("acceptance.reward_margin=100", "acceptance.eps_c=1", "acceptance.hard_factor=10"),
]


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    summary = fleetgate_json(*RUN, "--out", folder, "--transport", "inprocess", "--workers", 1)
    hashes = {summary["initial_model_sha256"], *(row["model_sha256"] for row in summary["history"])}
    assert (summary["status"], len(hashes)) == ("completed", 3)
    return EmbeddedStore(folder)


@pytest.mark.long
def test_grpc_with_two_sites_a_kill_9_in_mid_round_and_other_workers_gives_the_in_process_records(tmp_path, reference):
    with started(*RUN, "--out", tmp_path, "--workers", 2, "--sites", 2) as run:
        assert reaches(tmp_path, 1, "testing agg")
        family = run.children(recursive=True)
        (aggregator,) = (process for process in family if "fleetgate_aggregator" in process.cmdline())
        loaded = " ".join(region.path for region in aggregator.memory_maps()) if psutil.LINUX else ""
        run.kill()
    assert len(family) == 9  # four services, four workers and the audit
    assert all_gone(family)
    assert "panda3d" not in loaded
    assert "libtorch" not in loaded

    summary = fleetgate_json("show", tmp_path)
    assert (summary["status"], summary["rounds_done"]) == ("interrupted", 1)
    fleetgate_json("resume", tmp_path, "--workers", 1)
    assert without_timing(EmbeddedStore(tmp_path)) == without_timing(reference)
