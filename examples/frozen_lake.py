"""A task of your own: Gymnasium's FrozenLake, where each client's ice is more or less slippery.

fleetgate run examples/frozen_lake.toml
"""

from typing import Any, SupportsFloat

import gymnasium

from fleetgate import GymTask, Scenario


class Lake(gymnasium.Wrapper[int, int, int, int]):
    """Reports what Fleetgate needs: falling into a hole is the cost, and reaching the goal is success."""

    def __init__(self, slip: float) -> None:
        super().__init__(gymnasium.make("FrozenLake-v1", success_rate=1 - slip, reward_schedule=(10, 0, -0.1)))

    def step(self, action: int) -> tuple[int, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        arrived = float(reward) > 0
        return (
            observation,
            reward,
            terminated,
            truncated,
            info | {"cost": terminated and not arrived, "success": arrived},
        )


def lakes(*difficulties: float) -> list[Scenario]:
    return [Scenario(d, {"slip": 0.4 * d}) for d in difficulties]


TASK = GymTask(
    name="frozen-lake",
    make=Lake,
    clients=lakes(0.1, 0.3, 0.5, 0.7),
    fit=lakes(0, 0.2, 0.4, 0.6, 0.8),
    accept=lakes(0.15, 0.45, 0.75),
    tests={"icy": lakes(0.9, 1)},
    horizon=50,
)
