"""Pedestrians and cyclists as MetaDrive bodies."""

import itertools
import math

import numpy as np
import pytest
import shapely

from driving_support import SETTINGS, play, start
from fleetgate.scenarios.maps import Recipe
from fleetgate.sim.driving import observation
from fleetgate.sim.driving.engine import Cast
from fleetgate.sim.driving.footprints import CYCLIST, PEDESTRIAN, Footprint, gap
from fleetgate.sim.driving.vehicles import EGO, TRAFFIC, Vehicle
from fleetgate.sim.metadrive import maps
from fleetgate.sim.metadrive.engine import shared_engine
from geometry_support import outline

CROWDED = SETTINGS.model_copy(
    update={"knobs": SETTINGS.knobs.model_copy(update={"traffic_low": 0.0, "vru_per_100m": 2.0})}
)


@pytest.fixture(scope="module")
def straight():
    shared_engine().clear()
    return maps.generate(shared_engine().core, Recipe("SSS", 0))


def stage(straight, people=(), traffic=()):
    """The ego stands at (5, 0), facing along x."""
    ego = Vehicle(EGO, next(slot for slot in straight.road.ego_slots if slot.y == 0), 800, 130)
    return shared_engine().reset_on(straight, Cast(ego, [list(traffic), [], []], list(people), 1.0))


def car(straight, lane_y, nth):
    slots = sorted((slot for slot in straight.road.traffic_slots[0].slots if slot.y == lane_y), key=lambda s: s.x)
    return Vehicle(TRAFFIC[1], slots[nth], 750, 100)


@pytest.mark.parametrize("heading", [0, 0.6, math.pi / 2])
@pytest.mark.parametrize("shape", [PEDESTRIAN, CYCLIST], ids=["pedestrian", "cyclist"])
def test_lidar_sees_the_footprint_that_events_use(straight, shape, heading):
    person = Footprint(shape, 9.0, 2.5, heading)
    stage(straight, [person._replace(x=30)])
    frame = shared_engine().step(0, 0, [person])
    ego, body, expected = frame.ego, outline(person), []
    for angle in ego.heading + np.arange(240) * 2 * np.pi / 240:
        beam = shapely.LineString([(ego.x, ego.y), (ego.x + 50 * math.cos(angle), ego.y + 50 * math.sin(angle))])
        hit = beam.intersection(body)
        expected.append(50 if hit.is_empty else shapely.Point(ego.x, ego.y).distance(hit))
    errors = np.abs(50 * frame.observation[observation.LIDAR] - expected)
    assert sum(distance < 50 for distance in expected) >= 3
    # Bullet rounds a box's corners, which a grazing beam can tell.
    assert np.sort(errors)[-3] < 0.05


def test_people_take_nearest_actor_slots_in_order_of_distance(straight):
    near, far = Footprint(CYCLIST, 15, 0, 0, vx=4.0), Footprint(PEDESTRIAN, 25, 5, 0)
    slots = stage(straight, [far, near]).observation[observation.ACTORS].reshape(4, 4)
    expected = [[0.6, 0.5, 0.5 + 4 * 3.6 / 160, 0.5], [0.7, 0.55, 0.5, 0.5], [0] * 4, [0] * 4]
    np.testing.assert_allclose(slots, expected, atol=1e-5)


@pytest.mark.parametrize("shape", [PEDESTRIAN, CYCLIST], ids=["pedestrian", "cyclist"])
def test_hitting_a_person_is_a_collision_when_the_footprints_meet(straight, shape):
    person = Footprint(shape, 14, 0, 0)
    frames = [stage(straight, [person])]
    while not frames[-1].collided and len(frames) < 100:
        frames.append(shared_engine().step(0, 0.3, [person]))
    assert shared_engine().ego.body.crash_human
    assert gap(frames[-1].ego, person) < 0.06
    assert gap(frames[-2].ego, person) > 0


def test_a_person_stays_exactly_where_the_script_says(straight):
    person = Footprint(PEDESTRIAN, 14, 3, 0)
    stage(straight, [person])
    (body,) = (body for body in shared_engine().core.get_objects().values() if type(body).__name__ == "Pedestrian")
    for _ in range(20):
        shared_engine().step(0, 0, [person])
    assert tuple(body.origin.getPos()) == (14, 3, 1.75 / 2)


def test_people_are_gone_when_they_leave_and_after_a_reset(straight):
    assert stage(straight, [Footprint(PEDESTRIAN, 14, 0, 0)]).observation[observation.LIDAR].min() < 1
    assert shared_engine().step(0, 0, [None]).observation[observation.LIDAR].min() == 1
    stage(straight, [Footprint(PEDESTRIAN, 14, 0, 0)])
    assert stage(straight).observation[observation.LIDAR].min() == 1
    assert len(shared_engine().core.get_objects()) == 1


def traffic_frames(straight, people, traffic):
    stage(straight, people, traffic)
    return [shared_engine().step(0, 0.5 if step < 40 else -1, people).traffic for step in range(110)]


def test_traffic_follows_its_leader_just_the_same_with_a_pedestrian_near(straight):
    follower, leader = car(straight, 0, 0), car(straight, 0, 1)
    bystander = Footprint(PEDESTRIAN, follower.slot.x + 10, -4, 0)
    with_leader = traffic_frames(straight, [], [follower, leader])
    assert traffic_frames(straight, [bystander], [follower, leader]) == with_leader
    assert traffic_frames(straight, [], [follower])[-1][0].x > with_leader[-1][0].x + 2, "the leader had no effect"


def test_traffic_stops_for_a_person_in_its_path(straight):
    vehicle = car(straight, 0, 0)
    person = Footprint(PEDESTRIAN, vehicle.slot.x + 30, 0, 0)
    assert traffic_frames(straight, [], [vehicle])[-1][0].x > person.x
    (stopped,) = traffic_frames(straight, [person], [vehicle])[-1]
    assert vehicle.slot.x + 5 < stopped.x < person.x - 3


def test_no_actor_appears_in_contact_with_another():
    for number in range(6):
        episode = start(number, settings=CROWDED, traffic=1.8, geometry=1, vru=1)
        actors = [episode.frame.ego, *episode.frame.traffic, *episode.people]
        assert len(episode.people) >= 4
        assert min(outline(a).distance(outline(b)) for a, b in itertools.combinations(actors, 2)) > 0.99


def drive_at(speed, careful):
    def driver(episode):
        steering, following = shared_engine().autopilot()
        throttle = 1 if math.hypot(episode.frame.ego.vx, episode.frame.ego.vy) < speed else 0
        return np.array([steering, min(throttle, following) if careful else throttle])

    return driver


def test_a_careful_driver_arrives_without_hitting_anyone():
    patient = CROWDED.model_copy(update={"horizon": 2000})
    episodes = (start(number, settings=patient, geometry=0.5, vru=1) for number in range(5))
    outcomes = [list(play(episode, drive_at(5, careful=True)))[-1].outcome for episode in episodes]
    assert "collision" not in outcomes
    assert outcomes.count("success") >= 4  # the IDM driver's steering can touch a roundabout's outer line


def test_a_heedless_driver_hits_someone_which_is_an_unsafe_ending():
    for number in range(10):
        last = list(play(start(number, settings=CROWDED, vru=1), drive_at(8, careful=False)))[-1]
        if shared_engine().ego.body.crash_human:
            assert (last.outcome, last.unsafe) == ("collision", True)
            return
    pytest.fail("nobody was ever in the way")
