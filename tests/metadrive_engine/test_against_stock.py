"""Our engine steps MetaDrive's parts itself. Given the same cast, it must give stock MetaDrive's episode."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fleetgate.scenarios.maps import Recipe
from fleetgate.sim.driving.engine import Cast
from fleetgate.sim.driving.road import Slot
from fleetgate.sim.driving.vehicles import EGO, TRAFFIC, Vehicle, plan_traffic
from fleetgate.sim.metadrive import maps
from fleetgate.sim.metadrive.engine import shared_engine

KINDS = {kind.name: kind for kind in (EGO, *TRAFFIC)}
DENSITY = 0.1


@pytest.fixture(scope="module", params=[Recipe("SXC", 3), Recipe("rOT", 5)], ids=lambda recipe: recipe.blocks)
def recipe(request):
    return request.param


@pytest.fixture(scope="module")
def stock(recipe):
    script = Path(__file__).with_name("stock_episode.py")
    output = subprocess.check_output([sys.executable, script, recipe.blocks, str(recipe.seed), str(DENSITY)])
    return json.loads(output.splitlines()[-1])


@pytest.fixture(scope="module")
def built(recipe):
    shared_engine().clear()
    return maps.generate(shared_engine().core, recipe)


def vehicle(described):
    slot = Slot(tuple(described["lane"]), described["longitude"], 0, 0, 0)
    return Vehicle(KINDS[described["kind"]], slot, *described["forces"], described["driver_seed"])


def test_the_same_cast_and_actions_give_the_stock_observations_and_ending(stock, built):
    engine = shared_engine()
    traffic = [[vehicle(described) for described in block] for block in stock["traffic"]]
    frames = [engine.reset_on(built, Cast(vehicle(stock["ego"]), traffic, [], 1.0))]
    frames += [engine.step(*action, []) for action in stock["actions"]]

    ours, theirs = np.array([frame.observation for frame in frames]), np.array(stock["observations"])
    assert len(ours) > 50
    assert theirs[:, 35:].min() < 0.3, "the lidar never saw traffic"
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
    assert [frames[-1].collided, frames[-1].arrived, frames[-1].offroad] == stock["ending"]


def test_our_plan_has_the_stock_number_of_vehicles_in_the_stock_slots(stock, built):
    assert [len(block) for block in plan_traffic(built.road, DENSITY, 1)] == [len(b) for b in stock["traffic"]]
    for block, (slots, _) in zip(stock["traffic"], built.road.traffic_slots, strict=True):
        assert {vehicle(described).slot[:2] for described in block} <= {slot[:2] for slot in slots}


def test_our_vehicle_figures_are_metadrives(stock):
    for described in [stock["ego"], *(described for block in stock["traffic"] for described in block)]:
        kind = KINDS[described["kind"]]
        assert described["size"] == [2 * kind.shape.half_length, 2 * kind.shape.half_width]
        ranges = zip(described["forces"], (kind.engine_force, kind.brake_force), strict=True)
        engine, brake = ((force - low) / (high - low) for force, (low, high) in ranges)
        assert 0 <= engine <= 1
        assert engine == pytest.approx(brake, abs=1e-5)
