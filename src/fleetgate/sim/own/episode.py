"""An episode of a user's env, under the episode contract."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fleetgate.errors import InputError
from fleetgate.sim.episode import COST, Action, Episode, Observation, Outcome, Step
from fleetgate.sim.own.definition import Env


def env_seed(seed: int) -> int:
    """32 bits, which is all that some envs accept. Hashed, since our seeds differ between rounds only above those."""
    return int(np.random.SeedSequence(seed).generate_state(1)[0])


class GymEpisode(Episode):
    """It takes a new env, so that nothing carries over from an earlier episode."""

    def __init__(self, env: Env, seed: int, collisions: bool) -> None:
        self._env, self._collisions, self._cost = env, collisions, 0.0
        self.observation = _finite(env.reset(seed=env_seed(seed))[0])

    def step(self, action: Action) -> Step:
        observation, reward, terminated, truncated, info = self._env.step(np.clip(action, -1, 1))
        self.observation, cost = _finite(observation), _number("info['cost']", _read(info, "every", "cost"))
        if cost < 0:
            raise InputError(f"the env's info['cost'] is {cost}, and cannot be negative")
        self._cost += cost
        collided = self._collisions and bool(_read(info, "every", "collision"))
        outcome: Outcome | None = "collision" if collided else None
        if not collided and (terminated or truncated):
            self.succeeded = bool(_read(info, "an episode's last", "success", "is_success"))
            outcome = ("success" if self.succeeded else "failure") if terminated else "timeout"
        if outcome:
            self._env.close()
        return Step(self.observation, _number("reward", reward), cost > 0 and not collided, outcome)

    def measures(self) -> dict[str, float]:
        return {} if self._collisions else {COST: self._cost}


def _read(info: Mapping[str, Any], when: str, *names: str) -> Any:
    for name in names:
        if name in info:
            return info[name]
    has = ", ".join(map(repr, info)) or "nothing"
    raise InputError(f"the env's info needs {' or '.join(map(repr, names))} on {when} step, and has {has:.200}")


def _number(what: str, value: Any) -> float:
    try:
        number = float(np.asarray(value).item())
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"the env's {what} is {value!r:.60}, and must be one finite number")
    return number


def _finite(observation: Observation) -> Observation:
    if not np.isfinite(observation).all():
        raise InputError("an observation of the env holds NaN or infinity")
    return observation
