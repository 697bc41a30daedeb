"""`fleetgate failures`, and the single episodes of `evaluate`."""

import csv
import json
import math
import tomllib

import numpy as np
import pytest
from PIL import Image

from fleetgate.failures.causes import Event, Finding, Spot, tally
from fleetgate.failures.inspection import inspect, side_of
from fleetgate.failures.search import worst_knobs
from fleetgate.federation import jobs
from fleetgate.federation.config_file import load_config
from fleetgate.policy.model import read_model
from fleetgate.scenarios.maps import episode_map, recipes
from fleetgate.sim.driving.task import THETA_0
from support.processes import fleetgate, fleetgate_json

FEW_MAPS = "driving.maps_per_stratum=1"
OPTIONS = ["theta_0", "--engine=twin", "--episodes=3", "--workers=1", f"--set={FEW_MAPS}"]


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    out = tmp_path_factory.mktemp("failures")
    return fleetgate_json("failures", *OPTIONS, "--replays=1", f"--out={out}") | {"out": out}


def test_the_causes_add_up_to_the_unsafe_episodes_of_the_same_evaluation(found, tmp_path):
    card = fleetgate_json("evaluate", *OPTIONS, f"--out={tmp_path / 'episodes.csv'}")
    rows = list(csv.DictReader((tmp_path / "episodes.csv").read_text().splitlines()))
    unsafe = [int(row["episode"]) for row in rows if row["unsafe"] == "True"]
    assert sum(cause["episodes"] for cause in found["causes"]) == round(card["c_ind"] * card["episodes"]) > 10
    assert [event["episode"] for event in found["events"]] == unsafe
    assert sum(row["episodes"] for row in found["timeouts"]) == [row["outcome"] for row in rows].count("timeout")
    assert {name: float(rows[-1][name]) for name in card["scenarios"][-1]["knobs"]} == card["scenarios"][-1]["knobs"]
    assert len(card["scenarios"][-1]["knobs"]) == 6


def test_it_writes_a_page_with_figures_and_a_replay_of_the_first_cause(found):
    assert (found["out"] / "report.html").read_text().count("<figure") >= 2
    (gif,) = (found["out"] / "replays").iterdir()
    assert gif.name == f"cause-1-episode-{found['causes'][0]['typical_episode']}.gif"
    assert Image.open(gif).n_frames > 5
    assert json.loads((found["out"] / "result.json").read_text())["causes"] == found["causes"]


def test_any_episode_of_an_evaluation_can_be_drawn(found, tmp_path):
    event = min(found["events"], key=lambda each: (each["kind"] != "collision", each["seconds"]))
    done = fleetgate("evaluate", *OPTIONS, f"--replay={event['episode']}", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert Image.open(tmp_path / f"episode-{event['episode']}.gif").n_frames > 5
    assert "there is no episode 48: these options give 48" in fleetgate("evaluate", *OPTIONS, "--replay=48").stderr


@pytest.mark.parametrize(("steering", "side"), [(0.3, "left"), (-0.3, "right")])
def test_a_car_that_only_steers_leaves_the_first_straight_on_that_side(steering, side):
    config, model = load_config(None, "quick", [FEW_MAPS]), read_model(THETA_0)
    fixed = {"actor.2.weight": 0 * model.parameters["actor.2.weight"], "actor.2.bias": np.float32([steering, 0.5])}
    model = model.with_parameters(model.parameters | fixed)
    keys = config.build_task().suites()["train"].episodes(config.streams, 0, 2)[:2]
    for finding in inspect(config, "twin", model, list(enumerate(jobs.evaluate(config, model, keys, "twin")))):
        assert finding.event[:3] == ("offroad", "road edge", side)
        assert finding.event.spot.block == "straight"


def test_a_route_knows_the_blocks_of_its_map():
    config = load_config(None, "quick", [FEW_MAPS])
    task = config.build_task()
    for key in task.suites()["train"].episodes(config.streams, 0, 1):
        map_id = episode_map(task.scenario(key.scenario), key.seed, 1)
        route = task.load_engine().road(map_id).route
        firsts = np.unique(route.block_number, return_index=True)[1]
        assert bytes(route.block[firsts]).decode() in {f"I{recipe.blocks}" for recipe in recipes(map_id)}


@pytest.mark.parametrize(
    ("degrees", "side"), [(0, "ahead"), (-25, "ahead"), (40, "left"), (-90, "right"), (170, "behind")]
)
def test_sides_are_the_cars_own(degrees, side):
    heading, bearing = 2.0, 2.0 + math.radians(degrees)
    car = {"x": 5, "y": -3, "cos": math.cos(heading), "sin": math.sin(heading)}
    assert side_of(car, {"x": 5 + 9 * math.cos(bearing), "y": -3 + 9 * math.sin(bearing)}) == side


def test_causes_are_ranked_and_a_time_out_is_counted_apart():
    def finding(episode, object_, kmh, outcome):
        spot = Spot("curve", 0.5, 0.5, 0, 0, kmh)
        event = object_ and Event("proximity", object_, "ahead", False, 1.0, spot)
        return Finding(episode, "train/00", outcome, event, spot._replace(kmh=0), held_up=True)

    episodes = [
        ("cyclist", 20, "success"),
        *(("vehicle", kmh, "success") for kmh in (39, 16, 22)),
        ("vehicle", 50, "collision"),
    ]
    found = tally(
        [finding(n, *each) for n, each in enumerate([*episodes, ("cyclist", 5, "timeout"), (None, 0, "timeout")])]
    )
    assert [(row["episodes"], row["typical_episode"]) for row in found["causes"]] == [(3, 3), (1, 4), (1, 0), (1, 5)]
    assert found["timeouts"] == [{"episodes": 2, "block": "curve", "state": "held up", "typical_episode": 5}]


def test_the_search_finds_a_planted_worst_case_and_reports_points_that_lie_apart():
    def unsafe(points):
        return [point.traffic - abs(point.vru - 0.4) - point.shock for point in points]

    first, *others = worst_knobs(unsafe, seed=0)
    assert (first.traffic > 0.9, abs(first.vru - 0.4) < 0.1, first.shock < 0.1) == (True, True, True)
    assert [math.dist(first, other) >= 0.4 for other in others] == [True, True]


@pytest.mark.long
def test_the_worst_scenarios_are_confirmed_and_can_be_trained_on(tmp_path):
    short = ["--episodes=1", "--set=driving.horizon=200", "--replays=0", f"--out={tmp_path}"]
    (tmp_path / "clients.toml").write_text("# mine")
    worst = fleetgate_json("failures", *OPTIONS, *short, "--search")["worst"]
    assert (tmp_path / "clients.toml").read_text() == "# mine"
    assert [(row["twin"]["episodes"], row["metadrive"]["episodes"]) for row in worst] == [(100, 4)] * 3
    clients = tomllib.loads((tmp_path / "clients-2.toml").read_text())["clients"]
    assert clients[16:] == [{"name": row["name"], **row["knobs"]} for row in worst]
    assert len(load_config(tmp_path / "clients-2.toml").build_task().clients()) == 19


def test_a_task_without_a_road_is_refused():
    done = fleetgate("failures", "initial", "--set=task=jump")
    assert (done.returncode, "needs a road" in done.stderr) == (2, True)
