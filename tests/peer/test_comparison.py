import json

import numpy as np
import pytest
from scipy.stats import permutation_test

from fleetgate.peer.inprocess import unstored
from fleetgate.peer.task import build_task
from support.peer import SMALL, peer_config
from support.processes import fleetgate, fleetgate_json, settings

COMMAND = ["peer", "compare", *settings(*SMALL), "--seeds=4", "--workers=1", "--out=out"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def result(home):
    return fleetgate_json(*COMMAND, cwd=home)


def of(result, links, aggregation, name):
    return np.array([row[name] for row in result["rows"] if (row["links"], row["aggregation"]) == (links, aggregation)])


def test_every_arm_has_every_seed_at_one_budget(result):
    for links, count in {"none": 0, "ring": 12, "random": 12, "utc": 12, "all": 24}.items():
        for aggregation in ("average", "dcmu", "dcmu-low"):
            assert of(result, links, aggregation, "seed").tolist() == [0, 1, 2, 3]
            assert of(result, links, aggregation, "links_mixed").tolist() == [count] * 4
    assert len({row["model_sha256"] for row in result["rows"] if row["links"] == "ring"}) == 12


def test_a_row_is_the_run_that_its_keys_give(result):
    *_, last = unstored(peer_config("seed=2", "links=random", "dcmu.importance=low"))
    found = [of(result, "random", "dcmu-low", name)[2] for name in ("performance", "energy", "model_sha256")]
    assert found == [last.summary[name] for name in ("test", "energy_so_far", "model_sha256")]


def test_contrasts_are_paired_by_seed(result):
    assert len(result["contrasts"]) == 12
    for contrast in result["contrasts"]:
        arm = contrast["links"], contrast["aggregation"]
        gap = of(result, "utc", "dcmu", "performance") - of(result, *arm, "performance")
        ratio = of(result, "utc", "dcmu", "energy") / of(result, *arm, "energy")
        assert contrast["performance"]["mean"] == pytest.approx(gap.mean())
        assert contrast["energy_change"]["mean"] == pytest.approx(ratio.mean() - 1)
        assert contrast["p"] == pytest.approx(permutation_test([gap], np.mean, permutation_type="samples").pvalue)


def test_the_gain_is_over_each_seeds_untrained_model(result):
    work = build_task(peer_config("seed=2"))
    assert result["initial"]["by_seed"][2] == work.test(work.initial()).performance < 0.3
    gain = of(result, "utc", "dcmu", "performance") - result["initial"]["by_seed"]
    assert result["initial"]["gain"]["mean"] == pytest.approx(gain.mean())


def test_a_second_call_plays_only_what_is_missing_damaged_or_from_another_machine(result, home):
    missing, damaged, foreign, *kept = sorted((home / "out/trials").iterdir())
    missing.unlink()
    damaged.write_text("{")
    foreign.write_text(json.dumps(json.loads(foreign.read_text()) | {"machine": {}, "result": {}}))
    stamps = [file.stat().st_mtime_ns for file in kept]
    again = fleetgate(*COMMAND, cwd=home)
    assert "Beside the paper" in again.stdout
    assert json.loads((home / "out/result.json").read_text()) == result
    assert [file.stat().st_mtime_ns for file in kept] == stamps
