"""The twin as an engine. Each episode owns its world, so any number can run side by side."""

from functools import cache, partial

import numpy as np

from fleetgate.core.arrays import Array
from fleetgate.core.simd import LANES
from fleetgate.policy.actor import Policy, read_features
from fleetgate.policy.model import Noise
from fleetgate.scenarios.maps import MapId
from fleetgate.sim.driving.episode import DrivingEpisode
from fleetgate.sim.driving.road import Road
from fleetgate.sim.driving.scene import OUTCOMES, Scene
from fleetgate.sim.episode import Trace
from fleetgate.sim.twin import step
from fleetgate.sim.twin.chassis import grouped, shipped_chassis
from fleetgate.sim.twin.dynamics import MOTION
from fleetgate.sim.twin.map_cache import load_map
from fleetgate.sim.twin.road_network import RoadNetwork
from fleetgate.sim.twin.world import PILOT, TALLY, World

_PAIRS_PER_ACTOR = 4  # more than fit round a car, since a pair is listed once


class TwinEpisode(DrivingEpisode):
    def __init__(self, network: RoadNetwork, scene: Scene, chassis: Array) -> None:
        vehicles = len(scene.vehicles)
        self.network = network
        self.world = World(
            tally=np.zeros(1, TALLY),
            pilots=np.zeros(vehicles, PILOT),
            motion=np.zeros(-(-vehicles // LANES), MOTION),
            chassis=grouped(chassis[scene.vehicles["kind"]]),
            near_lines=np.empty(len(network.lines) + 1, np.int32),
            pairs=np.empty((_PAIRS_PER_ACTOR * len(scene.actors), 2), np.int32),
        )
        step.reset(network, scene, self.world)
        parts = network, scene, self.world
        super().__init__(scene, partial(step.advance, *parts), partial(step.autopilot, *parts))

    def play(self, policy: Policy, limit: int | None = None, noise: Noise | None = None) -> Trace:
        scene = self.scene
        room = int(scene.rules[0]["horizon"] - self.state["steps"])
        room = room if limit is None else min(room, limit)
        seen = self.seen_by(policy) if policy.history_size else scene.observation
        observations = np.empty((room + 1 if noise else 0, len(seen)), np.float32)
        actions, rewards = np.empty((room if noise else 1, 2), np.float32), np.empty(room)
        proximity = np.empty(room, np.bool_)
        features = np.empty((len(observations), len(policy.features) if policy.reads_features else 0), np.float32)
        draws, arrays = (noise.seed, noise.step) if noise else (0, 0), (observations, features, actions, rewards)
        steps = step.play(self.network, scene, self.world, policy, draws, seen, *arrays, proximity)
        self.observation, self.history = scene.observation.copy(), seen[len(scene.observation) :]
        if noise:
            observations[steps] = seen
        # Copies, so that the next episode gets the same memory, which is in the CPU's cache.
        kept = observations[: steps + 1].copy(), actions[: steps if noise else 0]
        trace = Trace(*kept, rewards[:steps], proximity[:steps], OUTCOMES[self.state["outcome"]])
        if not features.size:
            return trace
        read_features(policy, seen)
        features[steps] = policy.features
        return trace._replace(features=features[: steps + 1].copy())


class Twin:
    def __init__(self) -> None:
        self.chassis = np.array(shipped_chassis(), np.float32)  # a row for each kind of vehicle

    def road(self, map_id: MapId) -> Road:
        return load_map(map_id).road

    def start(self, map_id: MapId, scene: Scene) -> TwinEpisode:
        return TwinEpisode(load_map(map_id).network, scene, self.chassis)


@cache
def shared_twin() -> Twin:
    return Twin()
