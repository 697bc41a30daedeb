"""A one-step task. A driver sees an obstacle and picks a speed; harder roads have less grip and worse sight."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
START = np.array([1.0, 0.0])
EPISODES = 50


def drive(policy: Vector, difficulty: float | Vector, episodes: int, seed: list[int]) -> dict[str, NDArray[Any]]:
    random = np.random.default_rng(seed)
    gap = random.uniform(20, 60, episodes)
    seen = gap * (1 + 0.3 * difficulty * random.standard_normal(episodes))
    grip = 0.9 - 0.6 * difficulty * random.random(episodes)
    speed = np.maximum(10 * (policy[0] + policy[1] * seen / 40), 0)
    spare = gap - speed**2 / (2 * 9.81 * grip)
    collision, violation = spare < 0, (spare >= 0) & (spare < 2)
    reward = speed / 10 - 3 * collision - 0.5 * violation
    return {"reward": reward, "sr": ~collision & (speed > 12), "cr": collision, "v": violation}


def rates(policy: Vector, difficulty: float, seed: list[int]) -> dict[str, float]:
    played = drive(policy, difficulty, EPISODES, seed)
    return {"d": difficulty, "episodes": EPISODES} | {name: float(played[name].mean()) for name in ("sr", "cr", "v")}


def train(policy: Vector, difficulty: float, seed: list[int], steps: int = 5) -> Vector:
    """Hill climbing: each step keeps the best of a few nearby policies."""
    random = np.random.default_rng(seed)
    for step in range(steps):
        tries = [policy, *(policy + random.normal(0, 0.02, (8, 2)))]
        policy = max(tries, key=lambda each: drive(each, difficulty, 500, [*seed, step])["reward"].mean())
    return policy
