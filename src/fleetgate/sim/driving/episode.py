"""One driving episode: disturbances and people go into an engine, and events and reward come out."""

import math

import numpy as np

from fleetgate.errors import InputError
from fleetgate.scenarios.knobs import DrivingScenario
from fleetgate.scenarios.maps import episode_map
from fleetgate.sim.driving.disturbance import disturbance
from fleetgate.sim.driving.engine import Cast, Engine, Frame
from fleetgate.sim.driving.footprints import Footprint, gap, time_to_collision, within
from fleetgate.sim.driving.observation import with_noise
from fleetgate.sim.driving.people import Person, plan_people
from fleetgate.sim.driving.settings import STEP_SECONDS, DrivingSettings
from fleetgate.sim.driving.vehicles import plan_ego, plan_traffic
from fleetgate.sim.episode import Action, Observation, Outcome, Step


def outcome_of(frame: Frame, out_of_time: bool) -> Outcome | None:
    """In one step a collision beats arrival, and arrival beats leaving the road."""
    if frame.collided:
        return "collision"
    if frame.arrived:
        return "success"
    if frame.offroad:
        return "offroad"
    return "timeout" if out_of_time else None


class DrivingEpisode:
    def __init__(self, engine: Engine, settings: DrivingSettings, scenario: DrivingScenario, seed: int) -> None:
        self._engine, self._settings, self._scenario, self._seed = engine, settings, scenario, seed
        ends, knobs = settings.knobs, scenario.knobs
        map_id = episode_map(scenario, seed, settings.maps_per_stratum)
        road = engine.road(map_id)
        ego, traffic = plan_ego(road, seed), plan_traffic(road, ends.density(knobs.traffic), seed)
        parked = [ego.footprint, *(vehicle.footprint for block in traffic for vehicle in block)]
        scripts = plan_people(road.route, knobs.vru * ends.vru_per_100m, seed, parked)
        self._people = [Person(script) for script in scripts]
        self._disturbance = disturbance(scenario, ends, seed, settings.horizon)

        self._steps = 0
        self._outcome: Outcome | None = None
        self._command = np.zeros(2)
        self._graded_cost = self._path_length = self._effort = 0.0
        self._min_gap = self._min_ttc = math.inf
        self.frame = engine.reset(map_id, Cast(ego, traffic, self.people, scenario.shift.friction))
        self.observation = self._observe()

    @property
    def people(self) -> list[Footprint]:
        return [person.footprint for person in self._people if person.present]

    def step(self, action: Action) -> Step:
        if np.shape(action) != (2,) or np.isnan(action).any():
            raise InputError(f"an action is two numbers, steering and throttle; got {action!r}")
        settings, before = self._settings, self.frame
        command = np.clip(np.asarray(action, dtype=np.float64), -1, 1)
        steering, throttle = np.clip(command + self._disturbance[self._steps], -1, 1).tolist()
        for person in self._people:
            if person.present:
                person.advance(before.progress, [before.ego, *before.traffic])
        people = [person.footprint if person.present else None for person in self._people]
        self.frame = after = self._engine.step(steering, throttle, people)
        self._steps += 1
        self._outcome = outcome_of(after, self._steps >= settings.horizon)
        self.observation = self._observe()

        # Progress is signed, so creeping backwards under the brake earns nothing.
        reward = settings.progress_reward * (after.progress - before.progress)
        reward += settings.arrival_reward * (self._outcome == "success")
        reward -= settings.comfort_penalty * float(np.square(command - self._command).sum())
        depth = self._proximity_depth()
        step = Step(self.observation, reward, depth > 0, self._outcome)

        self._command = command
        self._graded_cost += 1.0 if step.accident else depth
        self._path_length += math.hypot(after.ego.x - before.ego.x, after.ego.y - before.ego.y)
        self._effort += float(np.square(command).sum())
        return step

    def measures(self) -> dict[str, float]:
        measures = {
            "c_sum": self._graded_cost,
            "min_gap": self._min_gap,
            "min_ttc": self._min_ttc,
            "time_to_goal": STEP_SECONDS * (self._steps if self._outcome == "success" else self._settings.horizon),
            "path_length": self._path_length,
            "effort_sum": self._effort,
            "effort_mean": self._effort / self._steps,
        }
        return {name: value for name, value in measures.items() if value != math.inf}

    def _observe(self) -> Observation:
        return with_noise(self.frame.observation, self._scenario.shift.observation_noise, self._seed, self._steps)

    def _proximity_depth(self) -> float:
        """The deeper of 1 - gap / d_prox and 1 - TTC / t_ttc, floored at 0. Also tracks the minima."""
        ego, others, d_prox = self.frame.ego, self.frame.traffic + self.people, self._settings.d_prox
        relevant = max(self._min_gap, d_prox)
        least_gap = min((gap(ego, other) for other in others if within(ego, other, relevant)), default=math.inf)
        least_ttc = min((time_to_collision(ego, other) for other in others), default=math.inf)
        self._min_gap, self._min_ttc = min(self._min_gap, least_gap), min(self._min_ttc, least_ttc)
        return max(1 - least_gap / d_prox, 1 - least_ttc / self._settings.t_ttc, 0.0)
