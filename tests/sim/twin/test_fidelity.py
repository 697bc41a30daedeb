"""The twin against real MetaDrive. `fleetgate twin check` measures the same at full size."""

import itertools

import numpy as np
import pytest

from fleetgate.lab import chassis_fit
from fleetgate.lab.fidelity import compare_steps
from fleetgate.policy.actor import Policy
from fleetgate.scenarios import observation
from fleetgate.scenarios.cars import Car
from fleetgate.scenarios.knobs import Shift
from fleetgate.scenarios.maps import Recipe
from fleetgate.sim.driving.initial_scene import initial_scene
from fleetgate.sim.driving.task import DrivingTask
from fleetgate.sim.driving.vehicles import EGO, KIND_NAMES
from fleetgate.sim.metadrive import maps
from fleetgate.sim.metadrive.conversion import convert
from fleetgate.sim.metadrive.engine import shared_engine
from fleetgate.sim.metadrive.manoeuvres import record_manoeuvres
from fleetgate.sim.twin import fitting
from fleetgate.sim.twin.chassis import shipped_chassis
from fleetgate.sim.twin.engine import TwinEpisode, shared_twin
from support.driving import SEEDS, SETTINGS, play, scenario, scene_of


class IdmPolicy:
    """Drives an episode as its IDM driver would, perhaps pulling to one side after a while."""

    history_size = 0

    def __init__(self, episode, pull):
        self.episode, self.pull = episode, pull

    def remember(self, *_):
        pass

    def act(self, _, noise=None):
        steering, throttle = self.episode.autopilot()
        return np.array([self.pull if self.pull and self.episode.state["steps"] > 60 else steering, throttle])


def compared(blocks, pull=0.0, shift=None, **levels):
    shared_engine().clear()
    built = maps.generate(shared_engine().core, Recipe(blocks, 1))
    scenes = [initial_scene(built.road, SETTINGS, scenario(shift, **levels), SEEDS[0]) for _ in range(3)]
    original, network = shared_engine().start_on(built, scenes[0]), convert(built).network
    twins = (TwinEpisode(network, scene, shared_twin().chassis) for scene in scenes[1:])
    return original, compare_steps(original, *twins, IdmPolicy(original, pull))


@pytest.mark.parametrize("blocks", ["SC", "XT", "O", "rR", "SyY"])
def test_every_block_type_gives_metadrives_observations_endings_and_traffic(blocks):
    original, differences = compared(blocks, traffic=0.6, vru=1)
    errors = differences.observation
    assert original.state["progress"] > 70
    assert differences.flags_agree.all()
    assert np.percentile(errors[:, : observation.ACTORS.start].max(axis=1), 99) < 1e-3
    # An actor on the edge of the lidar's range, or grazed by a beam, may be seen in only one engine.
    assert (errors[:, observation.ACTORS] > 0.01).mean() < 0.02
    assert (errors[:, observation.LIDAR] > 0.01).mean() < 0.001
    assert len(differences.traffic) > 100
    assert np.median(differences.traffic) < 0.3


@pytest.mark.parametrize("pull", [-0.1, 0.1])
def test_both_engines_leave_the_road_on_the_same_step(pull):
    original, differences = compared("SC", pull)
    assert original.state["offroad"]
    assert differences.flags_agree.all()


@pytest.mark.parametrize("kind", range(len(KIND_NAMES)), ids=KIND_NAMES)
def test_the_shipped_dynamics_follow_metadrive_for_two_seconds(kind):
    errors = chassis_fit.check_kind(kind, shipped_chassis()[kind], manoeuvres=8)
    assert errors["top_speed"] > (20 if kind == EGO else 9)
    assert errors["median_2s"] < 0.02
    assert errors["p95_2s"] < 0.1


def test_the_fit_recovers_figures_that_start_wrong_and_friction_matters_to_it():
    nominal, manoeuvres = record_manoeuvres(EGO, range(12))
    wrong = nominal._replace(grip=1.3 * nominal.grip, side_gain=0.15, engine_gain=0.9)
    fitted = fitting.fit(fitting.Recording(wrong, manoeuvres))
    assert (fitted.grip, fitted.side_gain, fitted.engine_gain) == pytest.approx((0.9, 0.2, 1), rel=0.05)

    wet = manoeuvres[manoeuvres["friction"][:, 0] < 0.8]
    error = fitting.drift_summary(fitted, wet)["p95_2s"]
    wet["friction"] = 1
    assert fitting.drift_summary(fitted, wet)["p95_2s"] > 5 * error


def test_theta_0_ends_most_episodes_alike_in_both_engines():
    tasks = [DrivingTask(SETTINGS, engine=engine) for engine in ("metadrive", "twin")]
    policy, mixed = (
        Policy.of(tasks[0].initial_model(64)),
        scenario(Shift(car=Car(friction=0.6)), ou=0.5, traffic=0.3, vru=0.5),
    )
    pairs = [[task.start_scenario(mixed, seed).play(policy) for task in tasks] for seed in SEEDS[:10]]
    assert sum(a.outcome == b.outcome and abs(len(a.rewards) - len(b.rewards)) < 15 for a, b in pairs) >= 7


@pytest.mark.parametrize(("side", "outcome"), [(0.0, "collision"), (1.7, "collision"), (2.1, None)])
def test_both_engines_hit_or_miss_a_standing_car_alike(side, outcome):
    shared_engine().clear()
    built = maps.generate(shared_engine().core, Recipe("SSS", 0))
    start = next(slot for slot in built.road.ego_slots if slot["y"] == 3.5)
    parked = min((slot for slot in built.road.slots if slot["y"] == 3.5), key=lambda slot: slot["x"]).copy()
    ends = []
    for engine in ("metadrive", "twin"):
        scene = scene_of([(EGO, start, 0.5), (KIND_NAMES.index("m"), parked, 0.5)])
        scene.vehicles["block"][1], scene.actors["y"][1] = 2, 3.5 + side  # the last block's traffic waits
        if engine == "twin":
            episode = TwinEpisode(convert(built).network, scene, shared_twin().chassis)
        else:
            episode = shared_engine().start_on(built, scene)
            shared_engine().traffic.bodies[1].origin.setY(3.5 + side)
        steps = list(itertools.islice(play(episode, lambda _: [0, 1]), 70))
        ends.append((len(steps), steps[-1].outcome))
    assert ends[0] == ends[1]
    assert ends[0][1] == outcome
