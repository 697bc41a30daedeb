"""What the knobs and shifts do to a real episode, in either engine."""

import math
from functools import partial

import numpy as np
import pytest

from fleetgate.core.errors import InputError
from fleetgate.lab.expert import expert
from fleetgate.policy.actor import Policy
from fleetgate.scenarios import observation
from fleetgate.scenarios.cars import Car
from fleetgate.scenarios.knobs import Shift
from fleetgate.scenarios.streams import Streams
from fleetgate.sim.driving.task import ENGINES, DrivingTask
from fleetgate.sim.episode import Penalty, count
from fleetgate.sim.metadrive.engine import shared_engine
from fleetgate.sim.rollout import run_episode
from support import driving as driving_support
from support.driving import SEEDS, SETTINGS, autopilot, ego, play, scenario, traffic


@pytest.fixture(params=ENGINES)
def start(request):
    return partial(driving_support.start, engine=request.param)


def test_the_vehicle_gets_the_clipped_sum_of_action_and_disturbance_whatever_the_policy(start):
    def applied(action):
        episode = start(bias=1, ou=1, shock=1)
        seen = [episode.step(np.array(action)).observation for _ in range(20)]
        return 2 * np.array(seen)[:, [observation.LAST_STEER, observation.LAST_THROTTLE]] - 1

    disturbance = applied([0.0, 0.0])
    assert disturbance.std(axis=0).min() > 0.01
    np.testing.assert_allclose(applied([-0.03, 3.0]), np.clip(disturbance + np.array([-0.03, 1]), -1, 1), atol=1e-6)


@pytest.mark.parametrize("action", [[0.0, 0.0], [-0.03, 3.0]])
def test_metadrives_vehicle_gets_exactly_the_seeds_disturbance(action):
    knobs = {"bias": 1, "ou": 1, "shock": 1}
    expected = list(driving_support.disturbance(scenario(**knobs), SETTINGS.knobs, SEEDS[0], 20))
    episode, applied = driving_support.start(**knobs), []
    for _ in range(20):
        episode.step(np.array(action))
        applied.append(shared_engine().ego.current_action)
    np.testing.assert_array_equal(applied, np.clip(np.clip(action, -1, 1) + expected, -1, 1))


def test_the_traffic_and_people_knobs_raise_counts_and_exposure(start):
    def met(**levels):
        counts, exposure = 0, 0
        for number in range(3):
            episode = start(number, **levels)
            counts += episode.people if "vru" in levels else len(traffic(episode))
            exposure += sum(step.observation[observation.LIDAR].min() < 0.3 for step in play(episode))
        return counts, exposure

    no_people, people, heavy = met(vru=0), met(vru=1), met(traffic=1)
    assert no_people[0] == 0
    assert people[0] >= 4
    assert heavy[0] >= 20
    assert people[1] > no_people[1] + 100
    assert heavy[1] > no_people[1] + 100


def test_less_friction_turns_the_car_less(start):
    def turn(friction):
        episode = start(shift=Shift(car=Car(friction=friction)))
        for action in [[0, 1]] * 40 + [[0.4, 0]] * 6:
            episode.step(np.array(action))
        return math.atan2(ego(episode).vy, ego(episode).vx)

    assert 0 < turn(0.45) < 0.8 * turn(1.0)


def test_observation_noise_touches_only_lidar_and_speed_and_not_the_world(start):
    def drive(sd):
        episode = start(shift=Shift(car=Car(observation_noise=sd)))
        return np.array([episode.step(np.array([0, 0.5])).observation for _ in range(40)]), ego(episode)

    (clean, clean_end), (noisy, noisy_end) = drive(0), drive(0.05)
    assert clean_end == noisy_end
    assert np.flatnonzero((clean != noisy).any(axis=0)).tolist() == [observation.SPEED, *range(35, 275)]
    assert 0 <= noisy.min() <= noisy.max() <= 1


def test_a_braked_car_times_out_at_the_horizon_and_its_creep_earns_nothing(start):
    episode = start()
    first = episode.state["progress"]
    steps = list(play(episode, lambda _: np.array([0, -1])))
    assert (len(steps), steps[-1].outcome) == (1000, "timeout")
    assert sum(step.reward for step in steps) == pytest.approx(0.1 * (episode.state["progress"] - first) - 0.05)
    assert episode.state["progress"] < 0, "it did not creep off the start of the road"
    assert episode.measures()["time_to_goal"] == 100


def test_friction_reaches_all_four_of_metadrives_wheels():
    driving_support.start(shift=Shift(car=Car(friction=0.5)))
    assert [wheel.getFrictionSlip() for wheel in shared_engine().ego.system.getWheels()] == pytest.approx([0.45] * 4)


def test_engine_and_brake_force_come_from_the_episode_seed():
    def forces(number):
        driving_support.start(number)
        return [shared_engine().ego.config[name] for name in ("max_engine_force", "max_brake_force")]

    assert forces(0) != forces(1) != forces(0) == forces(0)


def test_the_reward_of_a_drive_to_the_goal_adds_up(start):
    episode, actions = start(), [np.zeros(2)]
    first = episode.state["progress"]

    def driver(episode):
        actions.append(np.clip(autopilot(episode), -1, 1))
        return actions[-1]

    steps = list(play(episode, driver))
    comfort = 0.05 * np.square(np.diff(actions, axis=0)).sum()
    assert steps[-1].outcome == "success"
    assert sum(step.reward for step in steps) == pytest.approx(0.1 * (episode.state["progress"] - first) + 5 - comfort)
    measures = episode.measures()
    assert measures["time_to_goal"] == pytest.approx(0.1 * len(steps))
    assert measures["effort_sum"] == pytest.approx(np.square(actions).sum())
    assert measures["path_length"] == pytest.approx(episode.state["progress"] - first, rel=0.1)


def test_steering_off_the_road_ends_the_episode_as_offroad(start):
    episode = start()
    last = list(play(episode, lambda _: np.array([0.3, 0.5])))[-1]
    assert (last.outcome, last.unsafe, last.proximity) == ("offroad", True, False)
    assert episode.measures()["c_sum"] == 1


@pytest.mark.parametrize("action", [[math.nan, 0], [0, 0, 0], 0.5])
def test_an_action_that_is_not_two_numbers_is_refused(start, action):
    with pytest.raises(InputError, match="two numbers"):
        start().step(np.array(action))


def test_metadrives_expert_can_drive_by_our_observation(start):
    policy = Policy.of(expert())
    outcomes = [start(number, geometry=0.5).play(policy).outcome for number in range(5)]
    assert outcomes.count("success") >= 4


def test_the_shipped_model_drives_and_finds_the_hardest_client_harder():
    task = DrivingTask(SETTINGS, engine="twin")  # test_fidelity.py holds its episodes to MetaDrive's
    model = task.initial_model(64)
    keys = task.suites()["train"].episodes(Streams("development", 0), 0, 8)
    easy, hard = (
        count([run_episode(task, Policy.of(model), key, Penalty()) for key in part]).rates()
        for part in (keys[:8], keys[-8:])
    )
    assert easy["sr"] >= 0.75
    assert hard["c_ind"] >= easy["c_ind"] + 0.25
    np.testing.assert_allclose(np.exp(model.parameters["log_std"]), [0.1, 0.8], rtol=1e-6)
