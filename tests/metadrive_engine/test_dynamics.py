"""What the knobs and shifts do to a real episode."""

import math
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from driving_support import SEEDS, SETTINGS, autopilot, play, start
from fleetgate.errors import InputError
from fleetgate.scenarios.knobs import DrivingScenario, Knobs, Shift
from fleetgate.scenarios.streams import Streams
from fleetgate.sim.driving import observation
from fleetgate.sim.driving.disturbance import disturbance
from fleetgate.sim.driving.task import DrivingTask
from fleetgate.sim.episode import Penalty, count
from fleetgate.sim.metadrive.engine import shared_engine
from fleetgate.sim.rollout import run_episode


def test_the_vehicle_gets_the_clipped_sum_of_action_and_disturbance_whatever_the_policy():
    scenario = DrivingScenario("test", Knobs(1, 1, 1, 0, 0, 0))
    expected = disturbance(scenario, SETTINGS.knobs, SEEDS[0], 20)
    for action in ([0.0, 0.0], [-0.03, 3.0]):
        episode, applied = start(bias=1, ou=1, shock=1), []
        for _ in range(20):
            episode.step(np.array(action))
            applied.append(shared_engine().ego.body.current_action)
        np.testing.assert_array_equal(applied, np.clip(np.clip(action, -1, 1) + expected, -1, 1))


def test_the_traffic_and_people_knobs_raise_counts_and_exposure():
    def met(**levels):
        counts, exposure = 0, 0
        for number in range(3):
            episode = start(number, **levels)
            counts += len(episode.people) if "vru" in levels else len(episode.frame.traffic)
            exposure += sum(step.observation[observation.LIDAR].min() < 0.3 for step in play(episode))
        return counts, exposure

    no_people, people, heavy = met(vru=0), met(vru=1), met(traffic=1)
    assert no_people[0] == 0
    assert people[0] >= 4
    assert heavy[0] >= 20
    assert people[1] > no_people[1] + 100
    assert heavy[1] > no_people[1] + 100


def test_less_friction_reaches_all_four_wheels_and_turns_the_car_less():
    def turn(friction):
        episode = start(shift=Shift(friction=friction))
        for action in [[0, 1]] * 40 + [[0.4, 0]] * 6:
            episode.step(np.array(action))
        wheels = shared_engine().ego.body.system.getWheels()
        assert [wheel.getFrictionSlip() for wheel in wheels] == pytest.approx([0.9 * friction] * 4)
        return math.atan2(episode.frame.ego.vy, episode.frame.ego.vx)

    assert 0 < turn(0.45) < 0.8 * turn(1.0)


def test_observation_noise_touches_only_lidar_and_speed_and_not_the_world():
    def drive(sd):
        episode = start(shift=Shift(observation_noise=sd))
        return np.array([episode.step(np.array([0, 0.5])).observation for _ in range(40)]), episode.frame.ego

    (clean, clean_end), (noisy, noisy_end) = drive(0), drive(0.05)
    assert clean_end == noisy_end
    assert np.flatnonzero((clean != noisy).any(axis=0)).tolist() == [observation.SPEED, *range(35, 275)]
    assert 0 <= noisy.min() <= noisy.max() <= 1


def test_a_braked_car_times_out_at_the_horizon_and_its_creep_earns_nothing():
    episode = start()
    first = episode.frame.progress
    steps = list(play(episode, lambda _: np.array([0, -1])))
    assert (len(steps), steps[-1].outcome) == (1000, "timeout")
    assert sum(step.reward for step in steps) == pytest.approx(0.1 * (episode.frame.progress - first) - 0.05)
    assert episode.frame.progress < 0, "it did not creep off the start of the road"
    assert episode.measures()["time_to_goal"] == 100


def test_engine_and_brake_force_come_from_the_episode_seed():
    def forces(number):
        start(number)
        return [shared_engine().ego.body.config[name] for name in ("max_engine_force", "max_brake_force")]

    assert forces(0) != forces(1) != forces(0) == forces(0)


def test_the_reward_of_a_drive_to_the_goal_adds_up():
    episode, actions = start(), [np.zeros(2)]
    first = episode.frame.progress

    def driver(episode):
        actions.append(np.clip(autopilot(episode), -1, 1))
        return actions[-1]

    steps = list(play(episode, driver))
    comfort = 0.05 * np.square(np.diff(actions, axis=0)).sum()
    assert steps[-1].outcome == "success"
    assert sum(step.reward for step in steps) == pytest.approx(0.1 * (episode.frame.progress - first) + 5 - comfort)
    measures = episode.measures()
    assert measures["time_to_goal"] == pytest.approx(0.1 * len(steps))
    assert measures["effort_sum"] == pytest.approx(np.square(actions).sum())
    assert measures["path_length"] == pytest.approx(episode.frame.progress - first, rel=0.1)


def test_steering_off_the_road_ends_the_episode_as_offroad():
    episode = start()
    last = list(play(episode, lambda _: np.array([0.3, 0.5])))[-1]
    assert (last.outcome, last.unsafe, last.proximity) == ("offroad", True, False)
    assert episode.measures()["c_sum"] == 1


@pytest.mark.parametrize("action", [[math.nan, 0], [0, 0, 0], 0.5])
def test_an_action_that_is_not_two_numbers_is_refused(action):
    with pytest.raises(InputError, match="two numbers"):
        start().step(np.array(action))


def test_metadrives_expert_can_drive_by_our_observation():
    weights = dict(np.load(Path(find_spec("metadrive").origin).parent / "examples/ppo_expert/expert_weights.npz"))

    def expert(episode):
        x = episode.observation.copy()
        x[[10, 15]] = 1 - x[[10, 15]]
        for layer in ("fc_1", "fc_2", "fc_out"):
            x = x @ weights[f"default_policy/{layer}/kernel"] + weights[f"default_policy/{layer}/bias"]
            x = x if layer == "fc_out" else np.tanh(x)
        return x[:2]

    outcomes = [list(play(start(number, geometry=0.5), expert))[-1].outcome for number in range(5)]
    assert outcomes.count("success") >= 4


def test_the_shipped_model_drives_and_finds_the_hardest_client_harder():
    task = DrivingTask(SETTINGS)
    model = task.initial_model(64)
    keys = task.suites()["train"].episodes(Streams("development", 0), 0, 8)
    easy, hard = (
        count([run_episode(task, model, key, Penalty()) for key in part]).rates() for part in (keys[:8], keys[-8:])
    )
    assert easy["sr"] >= 0.75
    assert hard["c_ind"] >= easy["c_ind"] + 0.25
    np.testing.assert_allclose(np.exp(model.parameters["log_std"]), 0.2, rtol=1e-6)
