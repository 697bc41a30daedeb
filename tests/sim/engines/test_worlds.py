"""A client's own vehicle, tyres, sensors, delay and roads, in either engine."""

import gymnasium
import numpy as np
import pytest

import fleetgate.sim  # noqa: F401
from fleetgate.core.errors import InputError
from fleetgate.core.settings import validated
from fleetgate.federation.config_file import load_config, load_scenario, to_toml, with_listed_clients
from fleetgate.scenarios import observation
from fleetgate.scenarios.cars import PLATFORMS, Car
from fleetgate.scenarios.knobs import Shift
from fleetgate.scenarios.maps import MapId, episode_map, map_chances
from fleetgate.scenarios.streams import Streams
from fleetgate.scenarios.variation import Randomisation, of_episode
from fleetgate.sim.driving.own_client import OwnClient
from fleetgate.sim.driving.settings import DrivingSettings
from fleetgate.sim.driving.task import ENGINES, DrivingTask
from fleetgate.sim.driving.vehicles import KIND_OF_CLASS
from fleetgate.sim.episode import EpisodeKey
from fleetgate.sim.metadrive import maps
from fleetgate.sim.metadrive.engine import shared_engine
from fleetgate.sim.twin.chassis import shipped_chassis
from support.driving import SEEDS, SETTINGS, ego, scenario, start

CALM = dict.fromkeys(("bias", "ou", "shock", "traffic", "geometry", "vru"), 0.0)
TRAINING = Streams("development", 0).seeds("train", 0, 0)


def own(**world):
    return validated(OwnClient, CALM | world, "scenario")


def straight_run(engine, car):
    """The speed after 4 s of full throttle, what 0.5 s of full brake takes from it, and the place after a swerve."""
    episode, speeds = start(shift=Shift(car=car, roads=("SSS",)), engine=engine), []
    for action in [[0, 1]] * 40 + [[0, -1]] * 5 + [[0.15, 0.3]] * 6:
        episode.step(np.array(action))
        speeds.append(episode.speed)
    return speeds[39], speeds[39] - speeds[44], ego(episode).x, ego(episode).y


CARS = [Car("light"), Car("heavy"), Car(mass=3500.0), Car("light", 500.0, 65.0), Car("heavy", power=150.0)]


@pytest.mark.parametrize("car", CARS, ids=lambda car: car.vehicle_class)
def test_each_vehicle_moves_alike_in_both_engines_and_unlike_the_usual_one(car):
    real, twin = (straight_run(engine, car) for engine in ENGINES)
    assert twin == pytest.approx(real, abs=0.3)
    assert abs(twin[0] - straight_run("twin", Car())[0]) > 1.5


def test_the_heavy_vehicle_speeds_up_and_brakes_clearly_less():
    heavy, medium = (straight_run("metadrive", Car(name)) for name in ("heavy", "medium"))
    assert heavy[0] < 0.6 * medium[0]
    assert heavy[1] < 0.75 * medium[1]


def test_the_platforms_are_those_of_metadrives_vehicles():
    for name, (mass, _, wheelbase) in PLATFORMS.items():
        chassis = shipped_chassis()[KIND_OF_CLASS[name]]
        assert (mass, wheelbase) == pytest.approx((chassis.mass, chassis.front + chassis.rear), abs=1e-3)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("delay", [1, 3, 10])
def test_a_command_arrives_after_its_delay(engine, delay):
    episode, commands = start(shift=Shift(car=Car(delay=delay)), engine=engine), np.linspace([0, 1], [0.1, 0], 25)
    seen = np.array([episode.step(command).observation for command in commands])
    applied = 2 * seen[:, [observation.LAST_STEER, observation.LAST_THROTTLE]] - 1
    np.testing.assert_allclose(applied, np.concatenate([np.zeros((delay, 2)), commands[:-delay]]), atol=1e-6)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_client_meets_its_own_roads_and_no_others(engine):
    task = DrivingTask(SETTINGS, [own(roads=["SXC", "OrS"])], engine)
    client = task.scenario(task.clients()[0].name)
    met = {episode_map(client, seed, SETTINGS.maps_per_stratum) for seed in SEEDS[:100]}
    assert met == set(chances := map_chances(client, SEEDS[0], SETTINGS.maps_per_stratum))
    assert sum(chances.values()) == pytest.approx(1)
    routes = [task.load_engine().road(map_id).route for map_id in met if map_id.number == 0]
    assert {"".join(dict.fromkeys(map(chr, route.block))) for route in routes} == {"ISXC", "IOrS"}
    assert client.knobs.geometry == pytest.approx(0.5)


def test_the_env_and_a_sites_file_take_the_same_world(tmp_path):
    world = {"vehicle": {"body": "heavy", "mass": 1900}, "friction": 0.6, "noise": 0.05, "delay": 2, "roads": ["CS"]}
    (tmp_path / "site.toml").write_text(
        "".join(f"{knob} = 0\n" for knob in CALM if knob != "geometry")
        + 'friction = 0.6\nnoise = 0.05\ndelay = 2\nroads = ["CS"]\n[vehicle]\nbody = "heavy"\nmass = 1900\n'
    )
    assert load_scenario(tmp_path / "site.toml") == own(**world, name="own")
    env = gymnasium.make("fleetgate/Drive-v0", engine="twin", scenario=CALM | world)
    first, _ = env.reset(seed=0)
    speeds = [env.step(np.float32([0, 1]))[4]["speed"] for _ in range(12)]
    assert first[observation.LIDAR].std() > 0.01
    assert max(speeds[:2]) < 0.05
    assert speeds[-1] == pytest.approx(4 * 600 / 1900, rel=0.2)


@pytest.mark.parametrize(
    ("world", "words"),
    [
        ({"roads": ["YYYSC"]}, "roads.0 = 'YYYSC': each Y adds a lane"),
        ({"roads": ["SC", "SPS"]}, "roads.1 = 'SPS': 'P' is no block"),
        ({"roads": ["S" * 10**6]}, "1 to 8 blocks"),
        ({"roads": [""]}, "1 to 8 blocks"),
        ({"roads": []}, "at least 1 item"),
        ({"roads": "SXC"}, "valid list"),
        ({"vehicle": "tank"}, "vehicle = 'tank': should be 'light', 'medium' or 'heavy'"),
        ({"vehicle": {"mass": 40_000}}, "vehicle.mass = 40000"),
        ({"vehicle": {"mass": 1500, "power": 1}}, "1 kW cannot drive 1500 kg, which needs 22.5 to 195 kW"),
        ({"vehicle": {"weight": 1500}}, "unknown key 'vehicle.weight'"),
        ({"map": "SXC"}, "as a list, such as roads"),
        ({"delay": 0.2}, "delay = 0.2"),
        ({"friction": 0}, "friction = 0"),
    ],
)
def test_an_impossible_world_is_refused_by_name(world, words):
    with pytest.raises(InputError, match=words):
        own(**world)


def test_a_road_that_the_search_cannot_lay_out_is_named(monkeypatch):
    monkeypatch.setattr(maps, "MAX_GENERATOR_STEPS", 2)
    with pytest.raises(InputError, match="no way to lay out the road SCS"):
        shared_engine().built(MapId(0, False, 0, 0, "SCS"))


def test_the_server_drives_the_fleets_own_cars_and_other_suites_stay_as_they_are():
    task, usual = (load_config(preset=preset).build_task() for preset in ("mixed", "quick"))
    accept = task.scenario("accept/00")
    drawn = [of_episode(accept, seed).shift.car for seed in SEEDS[:800]]
    for car in set(task.cars()):
        assert drawn.count(car) / 800 == pytest.approx(task.cars().count(car) / 16, abs=0.05)
    kinds = {int(task.start(EpisodeKey("accept/00", seed)).scene.vehicles["kind"][0]) for seed in SEEDS[:12]}
    assert kinds == set(KIND_OF_CLASS.values())
    assert task.suites()["train"] == usual.suites()["train"]
    assert task.suites()["accept"] != usual.suites()["accept"]


def test_one_key_sets_the_vehicle_of_every_scenario_that_names_none():
    task = DrivingTask(DrivingSettings(vehicle="heavy"), [own(), own(vehicle="light")])
    assert [car.vehicle for car in task.cars()] == ["heavy", "light"]
    assert task.scenario("moderate/B").shift.car == Car("heavy", friction=0.75, observation_noise=0.02)


def test_a_printed_config_keeps_every_world(tmp_path):
    clients = 'clients=[{bias=0,ou=0,shock=0,traffic=0,vru=0,roads=["SX"],vehicle={mass=900,power=40.5}}]'
    for config in (load_config(preset="mixed"), load_config(preset="mixed", overrides=[clients])):
        (tmp_path / "run.toml").write_text(to_toml(with_listed_clients(config)))
        assert load_config(tmp_path / "run.toml").build_task().clients() == config.build_task().clients()
    heavy = with_listed_clients(load_config(preset="mixed"), "heavy").build_task()
    assert [car.vehicle for car in heavy.cars()] == ["heavy"] * 5


def test_dynamics_are_drawn_in_training_alone_and_only_after_its_start():
    task = DrivingTask(SETTINGS.model_copy(update={"randomise": Randomisation(share=1, after=0.25)}), engine="twin")
    tasks = task.in_training(0.25), task.in_training(0.24), task
    drawn, early, scoring = (each.start(EpisodeKey("train/00", SEEDS[0])).scene.rules["friction"][0] for each in tasks)
    assert drawn < early == scoring == 1


def test_a_range_covers_what_it_can_draw():
    drawing = Randomisation(share=0.5, actuator=1, friction=0.5, noise=0.1, delay=3)
    client = scenario(Shift(car=Car(friction=0.8, delay=1)), bias=0.5, ou=0.25)
    drawn = [each for seed in TRAINING[:2000] if (each := of_episode(client, seed, drawing)) != client]
    assert len(drawn) == pytest.approx(1000, abs=70)
    assert all(drawing.covers(each, [client]) for each in drawn)
    assert len({each.shift.bias_signs for each in drawn}) == 4
    assert {each.shift.car.delay for each in drawn} == {1, 2, 3}
    sizes = np.array([(s.knobs.bias, s.shift.car.friction, s.shift.car.observation_noise) for s in drawn])
    np.testing.assert_allclose([sizes.min(axis=0), sizes.max(axis=0)], [(0.5, 0.4, 0), (1, 0.8, 0.1)], atol=0.01)
    for beyond in (Car(friction=0.39), Car(observation_noise=0.11), Car(delay=4), Car("heavy")):
        assert not drawing.covers(scenario(Shift(car=beyond)), [client])
    assert not drawing.covers(scenario(bias=1.01), [client])
    assert not Randomisation().covers(scenario(Shift(bias_signs=(-1, 1)), bias=0.5), [client])
