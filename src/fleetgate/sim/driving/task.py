"""Driving, as a task."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, get_args

import numpy as np

from fleetgate.core.errors import InputError, unknown
from fleetgate.policy import history as remembered
from fleetgate.policy.features import SIZE as FEATURES
from fleetgate.policy.model import Model, read_model
from fleetgate.policy.network import Network
from fleetgate.scenarios import design, difficulty, observation, variation
from fleetgate.scenarios.cars import Car, VehicleClass
from fleetgate.scenarios.knobs import DrivingScenario, definition_sha256
from fleetgate.scenarios.manifest import scenario_manifest
from fleetgate.scenarios.maps import episode_map, map_chances
from fleetgate.scenarios.suites import HARD_LAYER_ABOVE, SUITE_ROLES, suites
from fleetgate.sim.driving.own_client import OwnClient
from fleetgate.sim.driving.road import blindness_score, curvature_score
from fleetgate.sim.driving.settings import DrivingSettings, EngineName
from fleetgate.sim.episode import EpisodeKey
from fleetgate.sim.task import Scenario, Suite, Task

if TYPE_CHECKING:
    from fleetgate.sim.driving.episode import DrivingEpisode, Engine

THETA_0 = Path(__file__).with_name("theta_0.safetensors")
ENGINES: tuple[str, ...] = get_args(EngineName)
# Of steering and throttle. Small changes of throttle hardly move a car, so it needs more noise there.
_FIRST_SIGMA = (0.15, 0.5)
_OF_THE_SERVER = ("fit", "accept", "ft", "distill")
_STEPS_PER_SECOND = {"metadrive": 400.0, "twin": 200_000.0}


@lru_cache(8192)
def _as_scenario(scenario: DrivingScenario) -> Scenario:
    d = difficulty.difficulty(scenario.knobs)
    return Scenario(scenario.name, definition_sha256(scenario.definition()), d, hard=d > HARD_LAYER_ABOVE)


def _in_vehicle(scenario: DrivingScenario, vehicle: VehicleClass) -> DrivingScenario:
    return replace(scenario, shift=replace(scenario.shift, car=scenario.shift.car._replace(vehicle=vehicle)))


def _in_cars(scenario: DrivingScenario, cars: tuple[Car, ...]) -> DrivingScenario:
    alike = len(set(cars)) == 1
    return replace(scenario, shift=replace(scenario.shift, car=cars[0] if alike else Car(), cars=() if alike else cars))


class DrivingTask(Task):
    name = "driving"
    observation_size = observation.SIZE
    action_size = 2
    has_violations = True
    typical_episode_steps = 400
    _drawing: variation.Randomisation | None = None

    def __init__(
        self, settings: DrivingSettings, clients: int | Sequence[OwnClient] = design.RUNS, engine: str = ENGINES[0]
    ) -> None:
        if engine not in ENGINES:
            raise unknown("engine", engine, ENGINES)
        self.settings, self.engine, self.typical_steps_per_second = settings, engine, _STEPS_PER_SECOND[engine]
        if isinstance(clients, int):
            designed = (design.train_scenario(run, settings.levels) for run in design.design_runs(clients))
            self._clients = [_in_vehicle(scenario, settings.vehicle) for scenario in designed]
        else:
            self._clients = [own.scenario(f"own/{i:02d}", settings.vehicle) for i, own in enumerate(clients)]
        # The server drives the fleet's own cars, or a release would be tested in one that no client has.
        cars = tuple(self.cars())
        self._suites = {
            name: [_in_cars(s, cars) if name in _OF_THE_SERVER else _in_vehicle(s, settings.vehicle) for s in suite]
            for name, suite in suites(settings.knobs, settings.levels).items()
        }
        self._scenarios = {s.name: s for suite in self._suites.values() for s in suite}
        for scenario in self._clients:
            if self._scenarios.setdefault(scenario.name, scenario) != scenario:
                raise InputError(f"clients: the name {scenario.name!r} already belongs to another scenario")

    def clients(self) -> list[Scenario]:
        return self._client_scenarios

    @cached_property
    def _client_scenarios(self) -> list[Scenario]:
        return [_as_scenario(scenario) for scenario in self._clients]

    def client_knobs(self) -> list[tuple[float, ...]]:
        return [scenario.knobs for scenario in self._clients]

    def cars(self) -> list[Car]:
        return [scenario.shift.car for scenario in self._clients]

    def platforms(self) -> list[tuple[float, ...]]:
        return [car.platform for car in self.cars()]

    def in_training(self, progress: float) -> Self:
        drawing = self.settings.randomise
        task = copy.copy(self)
        task._drawing = drawing if drawing.share and progress >= drawing.after else None
        return task

    def trains_on(self, scenario: DrivingScenario) -> bool:
        """Whether it lies inside the range that training draws from."""
        return self.settings.randomise.covers(scenario, self._clients)

    def suites(self) -> dict[str, Suite]:
        return {
            name: Suite(SUITE_ROLES[name], [_as_scenario(scenario) for scenario in suite])
            for name, suite in self._suites.items()
        }

    def initial_model(self, hidden: int) -> Model:
        return read_model(THETA_0)

    def random_model(
        self, hidden: Sequence[int], reward_hidden: Sequence[int], features: bool, history: int = 0
    ) -> Model:
        size = FEATURES + history * remembered.PER_STEP if features else observation.SIZE
        network = Network.relu(size, hidden, reward_hidden, self.action_size)
        scaling = observation.scaling()
        if features:
            network = network.model_copy(update={"features": "conflicts", "history": history or None})
            scales = [np.ones(FEATURES, np.float32), *[remembered.SCALE] * history]
            scaling = np.zeros(size, np.float32), np.concatenate(scales)
        model = Model.random(self.name, network, *scaling, seed=0)
        return model.with_parameters(model.parameters | {"log_std": np.log(_FIRST_SIGMA).astype(np.float32)})

    def manifest(self) -> dict[str, Any]:
        return scenario_manifest(self.settings.knobs, self.settings.levels, self._clients, self._suites)

    def scenario(self, name: str) -> DrivingScenario:
        if name not in self._scenarios:
            raise unknown("scenario", name, self._scenarios)
        return self._scenarios[name]

    def start(self, key: EpisodeKey) -> "DrivingEpisode":
        return self.start_scenario(self.scenario(key.scenario), key.seed)

    def start_scenario(self, scenario: DrivingScenario, seed: int) -> "DrivingEpisode":
        from fleetgate.sim.driving.initial_scene import initial_scene

        scenario = variation.of_episode(scenario, seed, self._drawing)
        engine, map_id = self.load_engine(), episode_map(scenario, seed, self.settings.maps_per_stratum)
        return engine.start(map_id, initial_scene(engine.road(map_id), self.settings, scenario, seed))

    def describe(self, key: EpisodeKey) -> dict[str, float]:
        scenario = self.scenario(key.scenario)
        chances = map_chances(scenario, key.seed, self.settings.maps_per_stratum)
        routes = [(self.load_engine().road(map_id).route, chance) for map_id, chance in chances.items()]
        d_kin = math.fsum(chance * curvature_score(route) for route, chance in routes)
        d_perc = math.fsum(chance * blindness_score(route) for route, chance in routes)
        d6 = difficulty.six_component_difficulty(scenario.knobs, d_kin, d_perc)
        return difficulty.components(scenario.knobs)._asdict() | {"d_kin": d_kin, "d_perc": d_perc, "d6": d6}

    def load_engine(self) -> "Engine":
        # Imported late, since the aggregator and the command line run no episodes.
        if self.engine == "twin":
            from fleetgate.sim.twin.engine import shared_twin

            return shared_twin()
        from fleetgate.sim.metadrive.engine import shared_engine

        return shared_engine()
