"""Sites as processes keep their releases while the aggregator is away."""

import pytest

from fleetgate.store.releases import models_of, roll_back
from support.federation import jump_config
from support.processes import fleetgate, fleetgate_json
from support.services import Deployment


@pytest.mark.long
def test_a_site_keeps_the_final_release_across_deaths_and_hears_of_a_rollback_after_them(tmp_path):
    with Deployment(tmp_path) as up:
        # So seldom that only the run's end can bring the final release.
        site, blocked, state = up.site("0", RELEASE_SECONDS=3600), up.site("1"), tmp_path / "state0"
        (tmp_path / "state1").mkdir()
        (tmp_path / "state1/releases").touch()  # so that it can keep nothing
        up.start()
        up.until(lambda status: True)
        run_id = up.submit(jump_config("clients=2", "rounds=2", "arm=E2", "release.enabled=false"))
        up.until(lambda status: status["status"] == "completed")
        store, file = up.catalog.find(run_id), state / "releases" / run_id / "client-0.safetensors"
        assert [row["absent"] for row in store.summaries()] == [[], []]
        assert blocked.said("the kept releases stay as they are")
        final = models_of(store, 1)[0].file()
        up.wait_for(lambda: file.exists() and file.read_bytes() == final, seconds=30)

        up.aggregator.kill()
        site.kill()
        site.env["FLEETGATE_RELEASE_SECONDS"] = "0.2"
        site.start()
        assert site.said("the kept releases stay as they are")
        (client,) = fleetgate_json("site-status", state, "--max-age=1h")["clients"]
        assert (client["release"]["round"], client["release"]["how"], file.read_bytes()) == (1, "latest", final)
        assert fleetgate("site-status", state, "--max-age=0.1s").returncode == 1
        assert site.metrics()["site_release_age_seconds"]["0,confirmed"] > client["release"]["confirmed_age_seconds"]
        assert fleetgate("evaluate", file, "--episodes=2").returncode == 0

        roll_back(store, "a test")
        up.aggregator.start()
        up.wait_for(lambda: file.read_bytes() == models_of(store, None)[0].file(), seconds=30)
        assert "was rolled back by hand, and has no release" in fleetgate("site-status", state).stdout
