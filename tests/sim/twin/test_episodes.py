"""What holds of the twin by itself."""

import itertools
import os
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest

from fleetgate.core import cache
from fleetgate.policy.actor import Policy
from fleetgate.policy.model import Noise
from fleetgate.scenarios.cars import Car
from fleetgate.scenarios.knobs import Shift
from fleetgate.sim.driving.footprints import gap
from fleetgate.sim.driving.task import DrivingTask
from fleetgate.sim.episode import Episode
from support.driving import SEEDS, SETTINGS, play, scenario, start, traffic
from support.geometry import outline

TASK = DrivingTask(SETTINGS, engine="twin")
POLICY = Policy.of(TASK.initial_model(64))


@pytest.mark.parametrize("noise", [None, Noise(5, 0)], ids=["mean", "sampled"])
@pytest.mark.parametrize(
    "shift", [Shift(), Shift((-1, 1), True, Car(friction=0.5, observation_noise=0.05), True)], ids=["train", "ood"]
)
def test_the_compiled_loop_gives_the_bits_of_single_steps(noise, shift):
    for seed in SEEDS[:3]:
        busy = scenario(shift, bias=0.3, ou=0.3, shock=1, traffic=1, geometry=0.5, vru=1)
        whole, stepped = TASK.start_scenario(busy, seed), TASK.start_scenario(busy, seed)
        for ours, theirs in zip(
            whole.play(POLICY, None, noise), Episode.play(stepped, POLICY, None, noise), strict=True
        ):
            np.testing.assert_array_equal(np.ravel(ours), np.ravel(theirs))
        assert whole.measures() == stepped.measures()


def test_random_actions_in_the_densest_traffic_keep_every_value_in_range():
    knobs = SETTINGS.knobs.model_copy(update={"traffic_high": 1.0, "vru_per_100m": 10.0})
    settings, rng = SETTINGS.model_copy(update={"knobs": knobs}), np.random.default_rng(0)
    for number in range(12):
        episode = start(number, settings=settings, engine="twin", traffic=1, geometry=0.7, vru=1)
        assert len(traffic(episode)) > 30
        steps = list(play(episode, lambda e: rng.normal(e.autopilot(), (0.1, 0.5))))
        observations = np.array([step.observation for step in steps])
        assert 0 <= observations.min() <= observations.max() <= 1
        assert np.isfinite([step.reward for step in steps]).all()


def test_traffic_crashes_at_junctions_but_never_drives_through_itself():
    touches, deepest = 0, 0.0
    for number in range(12):
        episode = start(number, engine="twin", traffic=1.5, geometry=1)
        for _ in play(episode):
            for a, b in itertools.combinations(traffic(episode), 2):
                if abs(a.x - b.x) + abs(a.y - b.y) < 8 and gap(a, b) == 0:
                    touches, deepest = touches + 1, max(deepest, outline(a).intersection(outline(b)).area)
    assert touches > 0
    assert deepest < 1.0  # square metres


def test_no_kernel_reads_or_writes_out_of_bounds_in_the_densest_traffic():
    # Checked code has a cache of its own, which shares the maps. Optimising less compiles it sooner.
    own, maps = cache.folder() / "bounds-checked", cache.folder() / "v1/maps"
    for folder in (own / "v1", maps):
        folder.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        (own / "v1/maps").symlink_to("../../v1/maps")
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "1", cache.VARIABLE: str(own)}
    dense = test_random_actions_in_the_densest_traffic_keep_every_value_in_range.__name__
    command = [sys.executable, "-c", f"import runpy; runpy.run_path({__file__!r})[{dense!r}]()"]
    subprocess.run(command, env=os.environ | checked | {"PYTHONPATH": os.pathsep.join(sys.path)}, check=True)
