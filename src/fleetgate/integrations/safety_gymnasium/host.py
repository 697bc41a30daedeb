"""Runs under Safety-Gymnasium's own Python 3.10, without Fleetgate. Calls and replies are lines of JSON."""

from __future__ import annotations

import json
import os
import sys
from types import SimpleNamespace
from typing import Any


def _without_pictures(xml: dict[str, Any]) -> dict[str, Any]:
    """Each reset builds the world anew, and would spend seconds decoding a sky that nobody sees."""
    assets = xml["mujoco"]["asset"]
    blank = {"@builtin": "flat", "@width": 2, "@height": 2}
    textures = [blank | {key: each[key] for key in ("@name", "@type") if key in each} for each in assets["texture"]]
    return {"mujoco": xml["mujoco"] | {"asset": assets | {"texture": textures}}}


class Envs:
    def __init__(self) -> None:
        self._envs: dict[int, Any] = {}

    def load(self) -> None:
        import safety_gymnasium

        xml = safety_gymnasium.world.xmltodict
        safety_gymnasium.world.xmltodict = SimpleNamespace(
            parse=xml.parse, unparse=lambda tree: xml.unparse(_without_pictures(tree))
        )
        self._make = safety_gymnasium.make

    def make(self, handle: int, env_id: str, hazards: int) -> list[Any]:
        env = self._envs[handle] = self._make(env_id, disable_env_checker=True)
        env.unwrapped.task.hazards.num = hazards  # read at the first reset
        return [env.observation_space.shape[0], env.action_space.low.tolist(), env.action_space.high.tolist()]

    def reset(self, handle: int, seed: int) -> Any:
        return self._envs[handle].reset(seed=seed)[0].tolist()

    def step(self, handle: int, action: list[float]) -> list[Any]:
        observation, reward, cost, terminated, truncated, info = self._envs[handle].step(action)
        return [observation.tolist(), float(reward), float(cost), bool(terminated), bool(truncated), "goal_met" in info]

    def close(self, handle: int) -> None:
        if handle in self._envs:
            self._envs.pop(handle).close()


def serve() -> None:
    # The package prints warnings, which must not land among the replies.
    replies, envs = os.fdopen(os.dup(1), "w"), Envs()
    os.dup2(2, 1)
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        try:
            reply = [getattr(envs, name)(*arguments), None]
        except Exception as error:
            reply = [None, repr(error)]
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    serve()
