import numpy as np
import pytest

from fleetgate.sim.driving.footprints import CYCLIST, PEDESTRIAN, gap, time_to_collision
from fleetgate.sim.driving.initial_scene import initial_scene
from fleetgate.sim.driving.people import advance_people
from fleetgate.sim.driving.road import BLOCK, SLOT, Road, Route
from support.driving import SETTINGS, scenario
from support.geometry import footprint_of

X = np.arange(400.0)
# Along x, between y = 0 on the right and 10.5 on the left, with a junction from 200 to 250.
ROUTE = Route(400.0, np.c_[X, 0 * X + 10.5], np.c_[X, 0 * X], 0 * X, (X < 200) | (X >= 250), 0 * X, 0 * X)
ROAD = Road(ROUTE, np.zeros(1, SLOT), np.zeros(0, SLOT), np.zeros(0, BLOCK))


def scenes():
    return (initial_scene(ROAD, SETTINGS, scenario(vru=0.6 / SETTINGS.knobs.vru_per_100m), seed) for seed in range(400))


def first(shape):
    scene = next(scene for scene in scenes() if footprint_of(scene.actors[1]).shape == shape)
    return scene, scene.actors[1]


def test_the_rate_is_per_100_metres_and_both_kinds_appear_at_kerbs_only():
    people = [footprint_of(actor) for scene in scenes() for actor in scene.actors[1:]]
    assert len(people) / 400 == pytest.approx(2.4, abs=0.06)
    assert np.mean([person.shape == CYCLIST for person in people]) == pytest.approx(0.5, abs=0.05)
    assert all(ROUTE.has_kerb[round(person.x)] for person in people)


@pytest.mark.parametrize(("shape", "start_y", "moved"), [(PEDESTRIAN, -1, (0, 23)), (CYCLIST, 0.5, (60, 0))])
def test_a_person_waits_for_the_ego_then_follows_the_path_and_leaves(shape, start_y, moved):
    scene, person = first(shape)
    start = footprint_of(person)
    scene.state["progress"] = start.x - 61
    advance_people(scene)
    assert (footprint_of(person), start.y) == (start, start_y)
    scene.state["progress"] = start.x - 25
    while person["present"]:
        advance_people(scene)
    assert (person["x"] - start.x, person["y"] - start.y) == pytest.approx(moved, abs=0.5)


@pytest.mark.parametrize("shape", [PEDESTRIAN, CYCLIST])
def test_nobody_causes_an_event_with_a_standing_car_or_blocks_for_ever(shape):
    scene, person = first(shape)
    scene.actors[["x", "y"]][0] = person["x"] + 20 * person["cos"], person["y"] + 20 * person["sin"]
    scene.state["progress"], car = 1000, footprint_of(scene.actors[0])
    for _ in range(400):
        advance_people(scene)
        assert gap(car, footprint_of(person)) > 0.5
        assert time_to_collision(car, footprint_of(person)) > 2
    assert not person["present"]
    assert scene.people[0]["waited"] == 150
