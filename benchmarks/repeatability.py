"""Play 50 episodes with traffic, junctions and people 5 times each, and compare every bit.

Each repeat is a fresh process with its own order of episodes and its own string hashing.

python benchmarks/repeatability.py [metadrive|twin]
"""

import hashlib
import json
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from fleetgate.core.processes import available_cores
from fleetgate.policy.actor import Policy
from fleetgate.scenarios.streams import Streams
from fleetgate.sim.driving.own_client import OwnClient
from fleetgate.sim.driving.settings import DrivingSettings
from fleetgate.sim.driving.task import DrivingTask
from fleetgate.sim.episode import EpisodeKey

EPISODES, REPEATS = 50, 5
BUSY = OwnClient(name="busy", bias=0.25, ou=0.25, shock=0.25, traffic=1, geometry=1, vru=1)


def play(engine: str, order: int) -> dict[str, tuple[int, str]]:
    task = DrivingTask(DrivingSettings(maps_per_stratum=16), [BUSY], engine)
    policy = Policy.of(task.initial_model(64))
    seeds = list(Streams("development", 0).seeds("validation", 0, 0, EPISODES))
    random.Random(order).shuffle(seeds)
    played = {}
    for seed in seeds:
        episode, digest, steps, over = task.start(EpisodeKey("busy", seed)), hashlib.sha256(), 0, False
        while not over:
            step = episode.step(policy.act(episode.observation))
            digest.update(step.observation.tobytes())
            digest.update(repr((step[1:], episode.scene.actors.tolist())).encode())
            steps, over = steps + 1, step.outcome is not None
        played[str(seed)] = (steps, digest.hexdigest())
    return played


def main(engine: str) -> None:
    def repeat(order: int) -> dict[str, list[int]]:
        environment = os.environ | {"PYTHONHASHSEED": str(order)}
        return dict(
            json.loads(subprocess.check_output([sys.executable, __file__, engine, str(order)], env=environment))
        )

    with ThreadPoolExecutor(available_cores()) as threads:
        first, *others = threads.map(repeat, range(1, REPEATS + 1))
    same = sum(all(other[seed] == result for other in others) for seed, result in first.items())
    steps = sum(result[0] for result in first.values())
    print(f"{same} of {EPISODES} episodes identical in {REPEATS} plays of {steps:,} steps")
    sys.exit(same != EPISODES)


if __name__ == "__main__":
    if len(sys.argv) > 2:
        print(json.dumps(play(sys.argv[1], int(sys.argv[2]))))
    else:
        main(sys.argv[1] if len(sys.argv) > 1 else "metadrive")
