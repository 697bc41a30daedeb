"""The measuring commands give sound reports. How fast anything is, is for the benchmarks."""

import itertools
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from fleetgate.federation.config_file import load_config
from fleetgate.federation.report_card import paired_differences
from fleetgate.lab import bench, fidelity
from fleetgate.lab.text import bench_blocks, fidelity_blocks
from fleetgate.learn.torch_networks import Networks
from fleetgate.policy.network import NETWORKS
from fleetgate.report.terminal import to_text
from fleetgate.sim.episode import EpisodeResult
from fleetgate.sim.jump import JumpTask
from support.processes import fleetgate, fleetgate_json, settings


def test_the_bench_gives_each_ratio_from_its_two_rates():
    small = ["driving.maps_per_stratum=1", "driving.horizon=20", "ppo.rollout_steps=64", "ppo.epochs=1"]
    small += ["fleet.rollout_steps=64", "fleet.minibatch=32"]
    result = json.loads(
        json.dumps(bench.bench(load_config(None, "quick", small), bench.Size(2, 1, 1, 1, 1, 1, 1), print))
    )
    rates = result["steps_per_second"]
    assert result["ratios"] == {
        "fleet_train": rates["fleet_train"] / rates["stock_fleet_train"],
        "fleet_update": rates["fleet_update"] / rates["stock_fleet_update"],
        "train": rates["twin_train"] / rates["stock_train"],
        "evaluate": rates["twin_evaluate"] / rates["stock_evaluate"],
        "update": rates["compiled_update"] / rates["stock_update"],
        "metadrive": rates["metadrive_evaluate"] / rates["stock_evaluate"],
    }
    assert f"{result['ratios']['train']:,.1f}" in to_text(bench_blocks(result))
    assert result["share_of_sgemm"] == result["gigaflops"]["update"] / result["gigaflops"]["sgemm"]


def test_the_updates_operations_are_counted_as_pytorch_counts_them():
    model = JumpTask(1).random_model([5, 7], [3], features=False)
    networks, inputs = Networks(model), torch.ones(1, 2)
    with FlopCounterMode(display=False) as counter:
        sum(networks.get_submodule(name)(inputs).sum() for name in NETWORKS).backward()
    assert bench.operations_per_row(model.network) == counter.get_total_flops()


def test_the_bench_visits_every_train_scenario_alike():
    keys = bench._keys(load_config(None, "quick"), bench.Size(), 2)
    assert sorted(key.scenario for key in keys) == [f"train/{i:02d}" for i in range(16) for _ in range(2)]
    assert len(set(keys)) == 32


BASELINE = """
import itertools, json, numpy as np
from fleetgate.federation.config import RunConfig
from fleetgate.lab.baseline import StockEnv, starting_from
from fleetgate.scenarios.maps import Recipe
config = RunConfig()
model = config.build_task().initial_model(64)
junction = Recipe("SXC", 70_000_000)
env = StockEnv(itertools.cycle([(junction, 0.02), (junction, 0.2), (Recipe("OS", 5), 0.1)]), 1000)
learner, seen = starting_from(model, env, config.ppo), []
for _ in range(4):
    observation, _ = env.reset()
    core = env._env.engine
    action = learner.predict(model.inputs(observation), deterministic=True)[0]
    error = float(np.abs(action - model.forward("actor", observation).clip(-1, 1)).max())
    seen.append(["".join(block.ID for block in core.current_map.blocks), len(core.get_objects()), error])
print(json.dumps(seen))
"""


@pytest.mark.long
def test_the_baseline_has_our_maps_our_densities_and_theta_0s_actor():
    light, heavy, other, again = json.loads(subprocess.check_output([sys.executable, "-c", BASELINE]))
    assert (light[0], other[0], again) == ("ISXC", "IOS", light)
    assert heavy[1] > 3 * light[1]
    assert max(light[2], heavy[2]) < 1e-5


def test_twin_check_reports_both_engines_for_each_policy():
    brief = settings("driving.horizon=60", "driving.maps_per_stratum=1")
    report = fleetgate_json("twin", "check", *brief, "--suite", "mild", "--episodes", 2, "--twin-episodes", 5)
    assert list(report["policies"]) == ["expert", "initial"]
    for policy, rate in itertools.product(report["policies"].values(), fidelity.RATES):
        assert (policy["metadrive"]["episodes"], policy["twin"]["episodes"]) == (6, 15)
        assert policy["gap"][rate] == policy["twin"][rate] - policy["metadrive"][rate]
    assert report["equal_states"]["observation"]["ego"]["mean"] < 1e-3
    assert "on shared episodes" in to_text(fidelity_blocks(report))


def test_the_twin_commands_refuse_bad_input_before_any_work(tmp_path):
    (tmp_path / "there.json").write_text("mine")
    for arguments, message in [
        (["fit", "--out", tmp_path / "there.json"], "already exists"),
        (["check", "--suite", "trian"], "did you mean 'train'"),
        (["check", tmp_path / "there.json"], "cannot use model"),
        (["check", "--set", "task=jump"], "is for the task 'driving'"),
    ]:
        refused = fleetgate("twin", *arguments)
        assert (refused.returncode, message in refused.stderr) == (2, True), refused.stderr
    assert (tmp_path / "there.json").read_text() == "mine"


def test_rank_agreement_pools_the_policies():
    def policy(*engines):
        return {
            name: {"scenarios": [{"c_ind": c} for c in rates]}
            for name, rates in zip(("metadrive", "twin"), engines, strict=True)
        }

    assert fidelity.rank_agreement([policy([0, 1, 2], [0, 2, 1])]) == pytest.approx(0.5)
    assert fidelity.rank_agreement([policy([0, 1, 2], [0, 2, 1]), policy([0, 1, 2], [0, 0, 4])]) == 1
    assert fidelity.rank_agreement([policy([0, 0, 0], [0, 2, 1])]) is None


def test_paired_differences_by_hand():
    ours, theirs = (
        [EpisodeResult("", 0, end, False, 0, 1) for end in ends]
        for ends in (["success"] * 10, ["success"] * 8 + ["offroad"] * 2)
    )
    change = paired_differences(ours, theirs)
    # The differences have sd 0.4216, and t(9) at 0.975 is 2.262.
    assert (change["sr"], change["or"], change["cr"]) == (0.2, -0.2, 0)
    np.testing.assert_allclose(change["intervals_95"]["sr"], [0.2 - 0.3016, 0.2 + 0.3016], atol=1e-4)
