"""The scene at the start of an episode: its rules, vehicles and people."""

import math

import numpy as np

from fleetgate.core.arrays import Records, table
from fleetgate.scenarios import observation
from fleetgate.scenarios.cars import PLATFORMS
from fleetgate.scenarios.knobs import DrivingScenario
from fleetgate.sim.driving.disturbance import structure
from fleetgate.sim.driving.people import PATH_POINTS, plan_people
from fleetgate.sim.driving.road import Road
from fleetgate.sim.driving.scene import ACTOR, PATH_POINT, PERSON, RULES, STATE, VEHICLE, Scene
from fleetgate.sim.driving.settings import DrivingSettings
from fleetgate.sim.driving.vehicles import KIND_OF_CLASS, plan_vehicles


def episode_rules(settings: DrivingSettings, scenario: DrivingScenario, seed: int) -> Records:
    ends, knobs, car = settings.knobs, scenario.knobs, scenario.shift.car
    signs, rho = structure(scenario, ends, seed)
    shared = ("horizon", "d_prox", "t_ttc", "progress_reward", "arrival_reward", "comfort_penalty")
    rules = {name: getattr(settings, name) for name in shared} | {
        "bias": (knobs.bias * ends.bias_steer * signs[0], knobs.bias * ends.bias_throttle * signs[1]),
        "noise": (knobs.ou * ends.ou_steer, knobs.ou * ends.ou_throttle),
        "rho": rho,
        "shock": (knobs.shock * ends.shock_steer, knobs.shock * ends.shock_throttle),
        "shock_steps": ends.shock_steps,
        "shock_chance": ends.shock_chance,
        "friction": car.friction,
        "observation_noise": car.observation_noise,
        "delay": car.delay,
    }
    return table(RULES, [rules])


def initial_scene(road: Road, settings: DrivingSettings, scenario: DrivingScenario, seed: int) -> Scene:
    density = float(settings.knobs.density(scenario.knobs.traffic))
    per_100m = float(scenario.knobs.vru * settings.knobs.vru_per_100m)
    most_vehicles, most_people = 1 + len(road.slots), 1 + math.floor(per_100m * road.route.length / 100)
    # One spare, in which a slot can be tried.
    actors, vehicles = np.zeros(most_vehicles + most_people + 1, ACTOR), np.zeros(most_vehicles + 1, VEHICLE)
    people, paths = np.zeros(most_people, PERSON), np.zeros((most_people, PATH_POINTS), PATH_POINT)
    car = scenario.shift.car
    vehicle_count = plan_vehicles(road, KIND_OF_CLASS[car.vehicle], density, seed, actors, vehicles)
    # Bullet's springs and grip grow with the mass. So more mass is just weaker forces, until a collision ends it all.
    own, usual = car.platform, PLATFORMS[car.vehicle]
    vehicles["engine_force"][0] *= (own.power / usual.power) * (usual.mass / own.mass)
    vehicles["brake_force"][0] *= usual.mass / own.mass
    person_count = plan_people(road.route, per_100m, seed, actors, vehicle_count, people, paths)
    return Scene(
        rules=episode_rules(settings, scenario, seed),
        state=table(STATE, [{"seed": seed}]),
        actors=actors[: vehicle_count + person_count],
        vehicles=vehicles[:vehicle_count],
        people=people[:person_count],
        paths=paths[:person_count],
        observation=np.zeros(observation.SIZE, np.float32),
    )
