import numpy as np
import pytest

from fleetgate.sim.driving.footprints import CYCLIST, PEDESTRIAN, Footprint, gap, time_to_collision
from fleetgate.sim.driving.people import Person, plan_people
from fleetgate.sim.driving.road import Route
from fleetgate.sim.driving.vehicles import EGO

X = np.arange(400.0)
# Along x, between y = 0 on the right and 10.5 on the left, with a junction from 200 to 250.
ROUTE = Route(400, np.c_[X, 0 * X + 10.5], np.c_[X, 0 * X], 0 * X, (X < 200) | (X >= 250))
SCRIPTS = [script for seed in range(400) for script in plan_people(ROUTE, 0.6, seed, [])]


def first(shape):
    return next(script for script in SCRIPTS if script.shape == shape)


def test_the_rate_is_per_100_metres_and_both_kinds_appear_at_kerbs_only():
    assert len(SCRIPTS) / 400 == pytest.approx(2.4, abs=0.06)
    assert np.mean([script.shape == CYCLIST for script in SCRIPTS]) == pytest.approx(0.5, abs=0.05)
    assert all(ROUTE.has_kerb[round(script.path[0, 0])] for script in SCRIPTS)


@pytest.mark.parametrize(("shape", "start_y", "moved"), [(PEDESTRIAN, -1, (0, 23)), (CYCLIST, 0.5, (60, 0))])
def test_a_person_waits_for_the_ego_then_follows_the_path_and_leaves(shape, start_y, moved):
    person = Person(first(shape))
    start = person.footprint
    person.advance(start.x - 61, [])
    assert (person.footprint, start.y) == (start, start_y)
    while person.present:
        person.advance(start.x - 25, [])
    assert (person.footprint.x - start.x, person.footprint.y - start.y) == pytest.approx(moved, abs=0.5)


@pytest.mark.parametrize("shape", [PEDESTRIAN, CYCLIST])
def test_nobody_causes_an_event_with_a_standing_car_or_blocks_for_ever(shape):
    person = Person(first(shape))
    in_the_way = person.script.footprint(20.0)
    car = Footprint(EGO.shape, in_the_way.x, in_the_way.y, 0)
    for _ in range(400):
        if person.present:
            person.advance(1000, [car])
        assert gap(car, person.footprint) > 0.5
        assert time_to_collision(car, person.footprint) > 2
    assert not person.present
